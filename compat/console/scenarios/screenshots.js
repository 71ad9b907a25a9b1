const path = require('node:path');
const { artifacts, scenario, sees, press, answer, everyPage } = require('../support.js');

const viewport = { width: 1280, height: 820 };
const shoot = (page, name, fullPage = true) => page.screenshot({ path: path.join(artifacts, `${name}.png`), fullPage });

scenario('screenshots', { viewport, refusals: [404] }, async page => {
  await page.goto('/');
  await page.waitForFunction(() => document.querySelector('polyline')?.points.length > 20, null, { timeout: 120_000 });
  await shoot(page, 'docs');
  for (const [name, colorScheme] of [['light', 'light'], ['dark', 'dark'], ['chinese', 'light']]) {
    await page.emulateMedia({ colorScheme });
    if (name === 'chinese') await Promise.all([page.waitForEvent('load'), press(page, '中文')]);
    for (const [title, address] of [...await everyPage(), ['offline', '/groups/analytics'], ['missing', '/topics/order']]) {
      await page.goto(address);
      if (title === 'overview') await page.locator('polyline').first().waitFor({ state: 'attached' });
      if (title === 'tail') await page.locator('#tail td').first().waitFor();
      await shoot(page, `${name}-${title}`, !['messages', 'tail'].includes(title));
    }
    if (name === 'chinese') break;
    await page.goto('/groups/billing/dead-letters?tags=paid');
    await press(page, 'Redrive all that match');
    await shoot(page, `${name}-confirm`);
    await answer(page, 'billing', 'Redrive all that match');
    await sees(page, 'Finished');
    await shoot(page, `${name}-redrive`);
  }
  await page.setViewportSize({ width: 390, height: 800 });
  await page.goto('/groups/shipping');
  await shoot(page, 'phone');
});
