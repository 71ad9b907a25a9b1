// Every request that a script makes goes through here, and so does every change.

/** An answer with a failure's status. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    try {
      /** @type {{detail: string, errors?: {location?: string, message: string}[]}} */
      const { detail, errors = [] } = JSON.parse(text);
      text = [detail, ...errors.map(e => `${e.location ?? ''} ${e.message}`)].join('\n');
    } catch {
      // It is from a guard or a proxy, in plain text.
    }
    super(text);
    this.status = status;
  }
}

/**
 * Like fetch, but what it throws is fit to show.
 * @param {string} address
 * @param {RequestInit} [options]
 */
export async function request(address, options) {
  const response = await fetch(address, options).catch(() => { throw new Error(document.body.dataset.offline); });
  if (response.status === 401) location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`); // the session has ended
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/**
 * @param {string} method
 * @param {string} path under /api/v1
 * @param {object|string} [body] an object goes as JSON
 * @param {AbortSignal} [signal]
 */
export function call(method, path, body, signal) {
  const [type, text] = typeof body === 'object' ? ['application/json', JSON.stringify(body)] : ['application/octet-stream', body];
  return request(`/api/v1${path}`, { method, signal, body: text, headers: { 'Content-Type': type } });
}

/**
 * Yields each line of an answer in JSON lines, as it arrives.
 * @param {Response} response
 * @returns {AsyncGenerator<any>}
 */
export async function* lines(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { value, done } = await reader.read().catch(() => ({ value: '', done: true })); // the last line tells an end from a break
    if (done) return;
    const parts = (rest + value).split('\n');
    rest = parts.pop() ?? '';
    for (const part of parts) yield JSON.parse(part);
  }
}
