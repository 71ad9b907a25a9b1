const { scenario, api, sees, press, answer } = require('../support.js');

scenario('pages say which broker group they lack', { refusals: [503] }, async page => {
  for (const address of ['/', '/topics', '/topics/orders', '/groups', '/timers', '/trace?key=x', '/topics/orders/settings']) {
    await page.goto(address);
    await sees(page, /incomplete.*broker-b/s, '#reach');
  }
  await press(page, 'Delete this topic');
  await answer(page, 'orders', 'Delete this topic');
  await sees(page, /broker-b.*nothing was deleted/, '[role=alert]');
  await api('GET /topics/orders');
  await page.goto('/topics/orders/tail');
  await sees(page, 'not answering: broker-b');
  await page.goto('/topics/elsewhere');
  await sees(page, /cannot answer now.*it may be there/s);
});
