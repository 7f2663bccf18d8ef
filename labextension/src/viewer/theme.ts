function isDark(host: HTMLElement): boolean {
  const declared = document.body.dataset.jpThemeLight;
  if (declared) return declared === "false";
  // Every other front end gives itself away by the colour of its text.
  const [red = 0, green = 0, blue = 0] = (getComputedStyle(host).color.match(/[\d.]+/g) ?? []).map(
    Number,
  );
  return 0.3 * red + 0.59 * green + 0.11 * blue > 140;
}

/** Keeps `data-theme` on `target` in step with the page. Returns the way to stop. */
export function followTheme(host: HTMLElement, target: HTMLElement): () => void {
  const update = () => {
    target.dataset.theme = isDark(host) ? "dark" : "light";
  };
  const changes = new MutationObserver(update);
  for (const element of [document.documentElement, document.body]) {
    changes.observe(element, { attributes: true });
  }
  const attachment = new ResizeObserver(update);
  attachment.observe(host);
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", update);
  update();
  return () => {
    changes.disconnect();
    attachment.disconnect();
    preference.removeEventListener("change", update);
  };
}
