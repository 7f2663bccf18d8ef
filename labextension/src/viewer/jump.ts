/** Bubbles from the viewer's host. Whoever moves a cursor to the line cancels it. */
export const JUMP_EVENT = "autograd-magic-jump";

export interface Jump {
  line: number;
  /** The code on that line, without its indentation. */
  code: string | null;
  /** The cell's execution count. `null` for a file. */
  cell: number | null;
  /** The cell's whole text when it ran. */
  source: string | null;
  inTracedCell: boolean;
}
