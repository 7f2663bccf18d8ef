// What the extension does to a notebook's cells.
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import type { Jump } from "../../viewer/jump";

type Cell = NotebookPanel["content"]["widgets"][number];

const sourceOf = (cell: Cell) => cell.model.sharedModel.getSource();

/** The line's number in the cell now, which differs once the cell is edited. */
function lineIn(cell: Cell, { line, code }: Jump): number | undefined {
  const lines = sourceOf(cell).split("\n");
  const same = [...lines.keys()].filter((at) => code === null || lines[at].trim() === code);
  return same.sort((a, b) => Math.abs(a - line + 1) - Math.abs(b - line + 1))[0];
}

function cellFor(panel: NotebookPanel, origin: Node, jump: Jump): Cell | undefined {
  const cells = panel.content.widgets.filter(
    (cell) => cell.model.type === "code" && lineIn(cell, jump) !== undefined,
  );
  const unchanged = (cell: Cell) => sourceOf(cell).trim() === jump.source?.trim();
  const counted = (cell: Cell) =>
    "executionCount" in cell.model && cell.model.executionCount === jump.cell;
  const around = (cell: Cell) => jump.inTracedCell && cell.node.contains(origin);
  return (
    cells.find(around) ??
    cells.find((cell) => unchanged(cell) && counted(cell)) ??
    cells.find(unchanged) ??
    cells.find(counted)
  );
}

/** Selects the line in its cell. False if no cell holds it any more. */
export function jumpTo(panel: NotebookPanel, origin: Node, jump: Jump): boolean {
  const cell = jump.cell === null ? undefined : cellFor(panel, origin, jump);
  if (!cell) return false;
  const line = lineIn(cell, jump) ?? 0;
  const notebook = panel.content;
  notebook.deselectAll();
  notebook.activeCellIndex = notebook.widgets.indexOf(cell);
  cell.inputHidden = false;
  void notebook.scrollToCell(cell).then(async () => {
    await cell.ready;
    notebook.mode = "edit";
    const [start, end] = [
      { line, column: 0 },
      { line, column: cell.editor?.getLine(line)?.length ?? 0 },
    ];
    cell.editor?.focus();
    cell.editor?.setSelection({ start, end });
    cell.editor?.revealPosition(start);
  });
  return true;
}

export async function traceActiveCell(panel: NotebookPanel): Promise<void> {
  const cell = panel.content.activeCell;
  if (cell?.model.type !== "code") return;
  if (!/^\s*%%(backward_trace|autograd_threads)\b/.test(sourceOf(cell))) {
    cell.model.sharedModel.updateSource(0, 0, "%%backward_trace\n");
  }
  await panel.sessionContext.ready;
  // Unlike `%load_ext`, this prints nothing when the extension is loaded already.
  const code = 'get_ipython().extension_manager.load_extension("autograd_magic")';
  await panel.sessionContext.session?.kernel?.requestExecute({ code, silent: true }).done;
  await NotebookActions.runCells(panel.content, [cell], panel.sessionContext);
}
