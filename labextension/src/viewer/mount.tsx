import { render } from "preact";
import { App } from "./App";
import { unpack } from "./payload";
import { Store } from "./store";
import charts from "./styles/charts.css";
import frame from "./styles/frame.css";
import graph from "./styles/graph.css";
import tables from "./styles/tables.css";
import { followTheme } from "./theme";

export interface Mounted {
  /** `null` if the payload could not be read. */
  store: Store | null;
  dispose(): void;
}

/** Draws the viewer in `host`'s shadow DOM. If that fails, it says why above the host's content. */
export async function mount(host: HTMLElement, payload: unknown): Promise<Mounted> {
  let store: Store | null = null;
  let problem = "";
  try {
    const { doc, view } = await unpack(payload);
    store = new Store(doc, view);
  } catch (error) {
    problem = `This trace cannot be shown: ${(error as Error).message}.`;
  }
  const [style, root] = [document.createElement("style"), document.createElement("div")];
  style.textContent = frame + tables + graph + charts;
  root.className = "viewer";
  (host.shadowRoot ?? host.attachShadow({ mode: "open" })).replaceChildren(style, root);
  // Without this, JupyterLab would take a "d" typed into the search box as "delete the cell".
  host.dataset.lmSuppressShortcuts = "true";
  const stopFollowing = followTheme(host, root);
  render(
    store ? (
      <App store={store} host={host} />
    ) : (
      <>
        <p class="banner error" role="alert">
          {problem}
        </p>
        <slot />
      </>
    ),
    root,
  );
  if (store) host.dataset.autogradReady = "";
  return {
    store,
    dispose() {
      stopFollowing();
      render(null, root);
    },
  };
}
