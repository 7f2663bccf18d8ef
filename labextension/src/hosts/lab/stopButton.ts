// A Stop button in the notebook's toolbar, which outlasts a cleared output and a page reload.
import type { NotebookPanel } from "@jupyterlab/notebook";
import { Widget } from "@lumino/widgets";

const USES_US = /^\s*(%%?(backward_trace|autograd_threads)|%autograd_guard on)\b/m;

export function addStopButton(panel: NotebookPanel): void {
  const button = document.createElement("button");
  button.className = "autograd-magic-stop jp-mod-styled";
  button.textContent = "Stop backward";
  const item = new Widget();
  item.addClass("autograd-magic-toolbar-stop");
  item.node.append(button);
  const isOurs = () =>
    [...(panel.content.model?.cells ?? [])].some((cell) =>
      USES_US.test(cell.sharedModel.getSource()),
    );
  const update = () => {
    // After a reload, a busy kernel has not said what it is.
    const status = panel.sessionContext.session?.kernel?.status;
    button.hidden = !((status === "busy" || status === "unknown") && isOurs());
  };
  update();
  panel.sessionContext.statusChanged.connect(update, item);
  panel.sessionContext.kernelChanged.connect(update, item);
  panel.sessionContext.connectionStatusChanged.connect(update, item);
  if (!panel.toolbar.insertAfter("cellType", "autograd-magic-stop", item))
    panel.toolbar.addItem("autograd-magic-stop", item);
}
