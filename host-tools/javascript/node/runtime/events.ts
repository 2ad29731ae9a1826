// `AbortController`, and as much of `EventTarget` as it needs: there is no tree for events to cross.

import { setTimeout } from "./loop";

type Listener = ((event: Event) => void) | { handleEvent(event: Event): void };
type ListenerOptions = boolean | { once?: boolean; signal?: AbortSignal };

export class Event {
  readonly type: string;
  readonly cancelable: boolean;
  target: EventTarget | null = null;
  defaultPrevented = false;

  constructor(type: string, options?: { cancelable?: boolean }) {
    this.type = type;
    this.cancelable = Boolean(options?.cancelable);
  }

  preventDefault(): void {
    this.defaultPrevented = this.cancelable;
  }
}

export class EventTarget {
  /** The listeners for each type of event, and whether each is to be called only once. */
  #listeners = new Map<string, Map<Listener, boolean>>();

  addEventListener(type: string, listener: Listener | null, options: ListenerOptions = {}): void {
    const { once = false, signal } = typeof options === "object" ? options : {};
    const listeners = this.#listeners.get(type) ?? new Map();
    if (!listener || signal?.aborted || listeners.has(listener)) return;
    this.#listeners.set(type, listeners.set(listener, once));
    signal?.addEventListener("abort", () => listeners.delete(listener));
  }

  removeEventListener(type: string, listener: Listener): void {
    this.#listeners.get(type)?.delete(listener);
  }

  dispatchEvent(event: Event): boolean {
    event.target = this;
    const listeners = this.#listeners.get(event.type);
    for (const [listener, once] of [...(listeners ?? [])]) {
      if (!listeners?.has(listener)) continue;
      if (once) listeners.delete(listener);
      if (typeof listener === "function") listener.call(this, event);
      else listener.handleEvent(event);
    }
    return !event.defaultPrevented;
  }
}

export class AbortSignal extends EventTarget {
  aborted = false;
  reason: unknown;
  onabort: ((event: Event) => void) | null = null;

  static abort(reason?: unknown): AbortSignal {
    const signal = new AbortSignal();
    abort(signal, reason);
    return signal;
  }

  static timeout(milliseconds: number): AbortSignal {
    const signal = new AbortSignal();
    const expire = () => abort(signal, new DOMException("The operation timed out", "TimeoutError"));
    setTimeout(expire, milliseconds);
    return signal;
  }

  static any(sources: Iterable<AbortSignal>): AbortSignal {
    const signal = new AbortSignal();
    for (const source of sources) {
      if (source.aborted) abort(signal, source.reason);
      source.addEventListener("abort", () => abort(signal, source.reason));
    }
    return signal;
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason;
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason?: unknown): void {
    abort(this.signal, reason);
  }
}

function abort(
  signal: AbortSignal,
  reason: unknown = new DOMException("The operation was aborted", "AbortError"),
): void {
  if (signal.aborted) return;
  signal.aborted = true;
  signal.reason = reason;
  const event = new Event("abort");
  signal.onabort?.(event);
  signal.dispatchEvent(event);
}
