import { useLayoutEffect, useState } from "preact/hooks";
import { clamp } from "../format";
import type { Layout, Rect } from "./layout";

const LEAST_READABLE_SCALE = 0.75;
const [LEAST_HEIGHT, MOST_HEIGHT] = [340, 720];
const LARGEST_FIT = 1.3;
const PADDING = 36;
const BUTTONS = { width: 120, height: 36 };
const TALLEST_BOX = 80;

interface Camera {
  x: number;
  y: number;
  scale: number;
}

/** How far to move so that a stretch shows: all of it, or its start if it is too long. */
function nudge(start: number, length: number, room: number): number {
  if (start >= 0 && start + length <= room) return 0;
  return Math.max(PADDING, (room - length) / 2) - start;
}

/** Whether a box starts in the corner that the zoom buttons cover. A frame's corner is empty. */
function isUnderButtons(layout: Layout, { x, y, scale }: Camera, room: number): boolean {
  return [...layout.rects.values()].some(
    (rect) =>
      rect.height < TALLEST_BOX &&
      y + rect.y * scale < BUTTONS.height &&
      x + (rect.x + rect.width) * scale > room - BUTTONS.width,
  );
}

/** Fits the graph while it stays readable, and otherwise keeps `focus` in sight. */
export function useCamera(layout: Layout, width: number, focus: Rect | undefined) {
  const byWidth = clamp(width / layout.width, LEAST_READABLE_SCALE, 1);
  const height = Math.round(clamp(layout.height * byWidth, LEAST_HEIGHT, MOST_HEIGHT));
  const fitting = Math.min(LARGEST_FIT, width / layout.width, height / layout.height);
  const centred = (scale: number): Camera => ({
    scale,
    x: (width - layout.width * scale) / 2,
    y: Math.max(0, (height - layout.height * scale) / 2),
  });
  const showing = ({ x, y, scale }: Camera): Camera => {
    if (!focus) return { x, y, scale };
    const dx = nudge(x + focus.x * scale, Math.min(focus.width * scale, width), width);
    return { scale, x: x + dx, y: y + nudge(y + focus.y * scale, focus.height * scale, height) };
  };
  const first = centred(fitting >= LEAST_READABLE_SCALE ? fitting : Math.min(0.85, byWidth));
  const clearance = isUnderButtons(layout, first, width) ? BUTTONS.height : 0;
  const home = showing({ ...first, y: first.y + clearance });

  // What the user did lasts until the graph or the room for it changes.
  const [moved, setMoved] = useState<{ camera: Camera; layout: Layout; width: number } | null>(
    null,
  );
  const current = (last: typeof moved) =>
    last?.layout === layout && last.width === width ? last.camera : home;
  const move = (change: (camera: Camera) => Camera) =>
    setMoved((last) => ({ camera: change(current(last)), layout, width }));
  useLayoutEffect(() => move(showing), [focus]);

  return {
    ...current(moved),
    height: height + clearance,
    fit: () => move(() => centred(fitting)),
    pan: (dx: number, dy: number) => move(({ x, y, scale }) => ({ x: x + dx, y: y + dy, scale })),
    zoom: (factor: number, atX = width / 2, atY = height / 2) =>
      move(({ x, y, scale }) => {
        const ratio = clamp(scale * factor, Math.min(fitting, 0.3), 3) / scale;
        return { x: atX - (atX - x) * ratio, y: atY - (atY - y) * ratio, scale: scale * ratio };
      }),
  };
}
