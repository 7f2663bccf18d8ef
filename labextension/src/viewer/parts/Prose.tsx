/** A finding's sentences, in which `backticks` mark the user's own names. */
export function Prose({ text }: { text: string }) {
  return (
    <>
      {text.split(/`([^`\n]+)`/).map((part, at) =>
        at % 2 ? (
          <code key={at} class="quoted">
            {part}
          </code>
        ) : (
          part
        ),
      )}
    </>
  );
}
