import { useViewer } from "../context";
import { counted } from "../format";

/** Stands in for a view of a pass that has no rows. */
export function NoGraph() {
  const { nodes } = useViewer().pass.total;
  return (
    <p class="empty">
      {nodes
        ? `This pass has ${counted(nodes, "node")}, too many to draw here. The Source and Nodes tabs have its totals.`
        : "This pass's graph was not recorded."}
    </p>
  );
}
