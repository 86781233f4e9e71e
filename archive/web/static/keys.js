// Every page works without this. It adds arrow keys to the heat map, and a sign of loading.

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

document.addEventListener("keydown", (event) => {
  const move = MOVES[event.key];
  const cell = event.target.closest(".heat tbody :is(td, th)");
  if (!move || !cell || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const rows = cell.closest("table").rows;
  let [row, column] = [cell.parentElement.rowIndex, cell.cellIndex];
  for (let next = cell; next; ) {
    [row, column] = [row + move[0], column + move[1]];
    next = rows[row]?.cells[column];
    const link = next?.querySelector("a");
    if (link) return link.focus();
  }
});

let slowTimer;

function showLoading(isLoading) {
  clearTimeout(slowTimer);
  const sign = document.getElementById("loading");
  sign.textContent = "";
  if (isLoading) slowTimer = setTimeout(() => (sign.textContent = "Loading… Esc cancels."), 400);
}

document.addEventListener("submit", () => showLoading(true));
document.addEventListener("click", (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (href?.startsWith("/") && !href.startsWith("/api/") && !opensElsewhere) showLoading(true);
});
document.addEventListener("keydown", (event) => event.key === "Escape" && showLoading(false));
for (const name of ["pageshow", "popstate"]) addEventListener(name, () => showLoading(false));
