import type { IRenderMime } from "@jupyterlab/rendermime";
import { Widget } from "@lumino/widgets";
import { type Mounted, mount } from "../../viewer/mount";

const MIME_TYPE = "application/vnd.autograd-magic.view+json";

export class ViewerWidget extends Widget implements IRenderMime.IRenderer {
  private mounted: Promise<Mounted> | null = null;

  constructor() {
    super();
    this.addClass("autograd-magic-viewer");
  }

  renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    return this.showPayload(model.data[MIME_TYPE]);
  }

  async showPayload(payload: unknown): Promise<void> {
    this.unmount();
    const host = document.createElement("div");
    this.node.replaceChildren(host);
    this.mounted = mount(host, payload);
    await this.mounted;
  }

  private unmount(): void {
    this.mounted?.then(({ dispose }) => dispose());
    this.mounted = null;
  }

  dispose(): void {
    this.unmount();
    super.dispose();
  }
}

export const rendererFactory: IRenderMime.IRendererFactory = {
  // It checks its input, and writes the trace's strings only as text, so it needs no trust.
  safe: true,
  mimeTypes: [MIME_TYPE],
  defaultRank: 10,
  createRenderer: () => new ViewerWidget(),
};
