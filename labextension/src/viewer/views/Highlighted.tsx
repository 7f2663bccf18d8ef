const KEYWORDS =
  "and|as|assert|async|await|break|class|continue|def|del|elif|else|except|finally|for|from|if|import|in|is|lambda|not|or|pass|raise|return|try|while|with|yield|None|True|False";
const TOKEN = new RegExp(`(#.*|^%.*|"[^"]*"|'[^']*'|\\b(?:${KEYWORDS})\\b)`);

const kindOf = (token: string) =>
  /^[#%]/.test(token) ? "comment" : /^["']/.test(token) ? "string" : "keyword";

/** Just enough colour to read one line of Python by. */
export function Highlighted({ code }: { code: string }) {
  return (
    <>
      {code.split(TOKEN).map((part, at) =>
        at % 2 ? (
          <span key={at} class={kindOf(part)}>
            {part}
          </span>
        ) : (
          part
        ),
      )}
    </>
  );
}
