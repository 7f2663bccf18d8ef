import { useRef } from "preact/hooks";

const DRAG_THRESHOLD = 4;

interface Moves {
  pan(dx: number, dy: number): void;
  /** About a point in the element, or else its middle. */
  zoom(factor: number, x?: number, y?: number): void;
  /** What else each key does. */
  keys: Record<string, () => void>;
}

/** Drag pans and Ctrl+wheel zooms. A plain wheel is left to scroll the notebook. */
export function useGestures({ pan, zoom, keys }: Moves) {
  const drag = useRef<{ x: number; y: number; moved: boolean } | null>(null);
  const actions: Moves["keys"] = {
    "+": () => zoom(1.4),
    "=": () => zoom(1.4),
    "-": () => zoom(1 / 1.4),
    "Shift ArrowLeft": () => pan(80, 0),
    "Shift ArrowRight": () => pan(-80, 0),
    "Shift ArrowUp": () => pan(0, 80),
    "Shift ArrowDown": () => pan(0, -80),
    ...keys,
  };
  return {
    tabindex: 0, // SVG attributes are case-sensitive.
    onPointerDown(event: PointerEvent) {
      drag.current =
        event.button === 0 ? { x: event.clientX, y: event.clientY, moved: false } : null;
    },
    onPointerMove(event: PointerEvent) {
      const from = drag.current;
      if (!from || event.buttons !== 1) return;
      const [dx, dy] = [event.clientX - from.x, event.clientY - from.y];
      if (!from.moved && Math.hypot(dx, dy) < DRAG_THRESHOLD) return;
      // Captured only now, so that a click still reaches its box while a drag clicks nothing.
      (event.currentTarget as Element).setPointerCapture(event.pointerId);
      drag.current = { x: event.clientX, y: event.clientY, moved: true };
      pan(dx, dy);
    },
    onWheel(event: WheelEvent) {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = (event.currentTarget as Element).getBoundingClientRect();
      const turn = Math.max(-40, Math.min(40, event.deltaY));
      zoom(Math.exp(-turn / 120), event.clientX - left, event.clientY - top);
    },
    onKeyDown(event: KeyboardEvent) {
      const shifted = event.shiftKey && event.key.length > 1;
      const action = actions[shifted ? `Shift ${event.key}` : event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      event.stopPropagation();
      action();
    },
  };
}
