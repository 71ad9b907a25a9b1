// Runs the named files of scenarios/ with node:test, in turn and in one browser.
const { after, describe } = require('node:test');
const { closeBrowser } = require('./support.js');

describe('console', () => {
  for (const file of process.argv.slice(2)) require(`./scenarios/${file}.js`);
  after(closeBrowser);
});
