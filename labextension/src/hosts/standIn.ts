// In a converted notebook, widgets wait for code from the network. This draws ours from the state
// that the page has, and gives way if that code arrives.
import type { widget } from "./widget";

type State = Record<string, unknown>;
type Models = Record<string, { state: State } | undefined>;

const scripts = (kind: string) =>
  document.querySelectorAll(`script[type="application/vnd.jupyter.widget-${kind}+json"]`);

/** The explorers in a widget, which may be a box of others. */
function explorers(models: Models, id: string): State[] {
  const state = models[id.replace("IPY_MODEL_", "")]?.state ?? {};
  if (String(state._anywidget_id).startsWith("autograd_magic.")) return [state];
  return ((state.children ?? []) as string[]).flatMap((child) => explorers(models, child));
}

async function standIn(view: Element, state: State) {
  const el = document.createElement("div");
  const home = view.parentElement as HTMLElement;
  const giveWay = () => home.querySelector(".widget-subarea") && el.remove();
  view.before(el);
  new MutationObserver(giveWay).observe(home, { childList: true });
  giveWay();
  const code = URL.createObjectURL(new Blob([state._esm as string], { type: "text/javascript" }));
  const loaded: { default: typeof widget } = await import(code);
  const idle = () => {};
  const model = { get: (name: string) => state[name], set: idle, save_changes: idle };
  await loaded.default.render({ el, model: { ...model, on: idle, off: idle } as never });
}

function drawAll() {
  for (const stored of scripts("state")) {
    if (stored.hasAttribute("data-autograd-read")) continue;
    stored.setAttribute("data-autograd-read", "");
    const models: Models = JSON.parse(stored.textContent ?? "").state;
    for (const view of scripts("view"))
      for (const state of explorers(models, JSON.parse(view.textContent ?? "").model_id))
        standIn(view, state);
  }
}

if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", drawAll);
else drawAll();
