// Draws lines over time in an SVG element.

/** @typedef {{at: number, values: number[]}} Point with a time in milliseconds, and a value for each line */

const left = 56, top = 8, right = 6, bottom = 22;

/**
 * @param {string} tag
 * @param {Record<string, string|number>} attributes
 */
function shape(tag, attributes, text = '') {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.textContent = text;
  return made;
}

/**
 * Returns a round number above a value, whose half is round too.
 * @param {number} value
 * @param {number} base 1000, or for bytes 1024
 */
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  const steps = [2, 4, 6, 10, 20, 30, 40, 60, 100, 200, 300, 400, 600];
  return unit * (steps.find(step => step * unit > value) ?? base);
}

/**
 * @param {SVGElement} svg
 * @param {Point[]} points oldest first, and at least one
 * @param {{span: number, from: string, until: string, base: number, label: (value: number) => string}} axes
 */
export function draw(svg, points, { span, from, until, base, label }) {
  const { width, height } = svg.getBoundingClientRect(), last = points[points.length - 1];
  const most = ceiling(Math.max(...points.flatMap(p => p.values)), base);
  const x = (/** @type {number} */ at) => width - right - (last.at - at) / span * (width - left - right);
  const y = (/** @type {number} */ value) => height - bottom - value / most * (height - top - bottom);
  svg.replaceChildren(
    ...[0, most / 2, most].flatMap(value => [
      shape('line', { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
      shape('text', { x: left - 8, y: y(value) + 4, 'text-anchor': 'end' }, label(value)),
    ]),
    shape('text', { x: left, y: height - 4 }, from),
    shape('text', { x: width - right, y: height - 4, 'text-anchor': 'end' }, until),
    ...last.values.map((latest, i) => {
      const line = points.map(p => `${x(p.at).toFixed(1)},${y(p.values[i]).toFixed(1)}`).join(' ');
      const series = shape('g', { class: `series-${i}` });
      series.append(
        shape('polygon', { points: `${x(points[0].at)},${y(0)} ${line} ${x(last.at)},${y(0)}` }),
        shape('polyline', { points: line }),
        shape('circle', { cx: x(last.at), cy: y(latest), r: 3 }),
      );
      return series;
    }),
  );
}
