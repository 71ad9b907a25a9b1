// Runs a directory's scenarios with node:test, all at once in this process, since they mostly wait.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');
const { after, describe } = require('node:test');

const directory = process.argv[2];
const files = fs.readdirSync(directory).filter(file => file.endsWith('.test.js'));
assert.ok(files.length, `${directory} has no scenarios`);
describe(directory, { concurrency: true }, () => {
  for (const file of files) require(path.resolve(directory, file));
  // A push consumer that has shut down leaves a timer running. The second is for the report.
  after(() => { setTimeout(() => process.exit(), 1000).unref(); });
});
