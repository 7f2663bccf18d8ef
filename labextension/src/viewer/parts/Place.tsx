import { useViewer } from "../context";
import { clip } from "../format";

export function Place({ location, withCode = false }: { location: number; withCode?: boolean }) {
  const { doc, jump } = useViewer();
  const { label, text } = doc.locations[location];
  return (
    <>
      <button
        type="button"
        class="link place"
        title="Go to this line"
        onClick={() => jump(location)}
      >
        {label}
      </button>
      {withCode && text && (
        <>
          {" "}
          <code>{clip(text, 160)}</code>
        </>
      )}
    </>
  );
}
