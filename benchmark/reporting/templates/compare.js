// Display the comparison of two selected methods. All statistics and verdicts are computed when the page is rendered.
// The last cell of a pair names the better method, or gives the reason why none is named.
function initializeComparison(container, containerIndex) {
  const suffix = formatSuffix(containerIndex);
  const { methods, chosen: defaultPair, tables } = JSON.parse(container.querySelector("script").textContent);
  const isSingleBoard = tables.length === 1 && tables[0].boards.length === 1;
  const createOptions = () => methods.map((name, index) => new Option(name, index));
  const [first, second] = ["First method", "Second method"].map((ariaLabel) =>
    createElement("select", { ariaLabel, autocomplete: "off", onchange: handleChange }, ...createOptions()),
  );
  const selectors = createElement("p", { className: "method-selectors" }, "Compare", first, "with", second);
  const verdict = createElement("p", { className: "verdict", role: "status" });
  const results = createElement("div");
  container.append(selectors, verdict, results);

  function handleChange() {
    writeParameters({ [`first${suffix}`]: methods[first.value], [`second${suffix}`]: methods[second.value] });
    renderComparison();
  }

  function selectPairFromUrl() {
    const [firstIndex, secondIndex] = ["first", "second"].map((key) => methods.indexOf(readParameter(key + suffix)));
    first.value = firstIndex >= 0 ? firstIndex : defaultPair.find((index) => index !== secondIndex);
    second.value = secondIndex >= 0 ? secondIndex : defaultPair.find((index) => index !== Number(first.value));
    renderComparison();
  }

  function renderComparison() {
    const names = [methods[first.value], methods[second.value]];
    const getCells = (board) => board.pairs[`${first.value},${second.value}`];
    const sharedTables = tables
      .map((table) => ({ ...table, boards: table.boards.filter(getCells) }))
      .filter((table) => table.boards.length);
    results.replaceChildren();
    if (!sharedTables.length) {
      const isSameMethod = names[0] === names[1];
      verdict.textContent = isSameMethod ? "Choose two different methods." : "These two have no draw in common.";
      return;
    }
    const cells = sharedTables.at(-1).boards.map(getCells);
    const verdicts = cells.map((boardCells) => boardCells.at(-1));
    verdict.textContent = isSingleBoard ? describeVerdict(names, verdicts[0]) : summarizeVerdicts(names, verdicts);
    if (isSingleBoard) results.append(...explainDrawCounts(names, cells[0], tables[0].caveat));
    for (const table of sharedTables) {
      const note = `Figures are ${names[0]} less ${names[1]}, on the same draws. ${table.note}`;
      results.append(
        isSingleBoard ? createList(table, getCells(table.boards[0])) : createTable(table, getCells, names),
        createElement("p", { className: "note" }, note),
      );
    }
  }

  selectPairFromUrl();
}

function describeVerdict(names, verdict) {
  if (names.includes(verdict)) return `${verdict} is better here.`;
  if (verdict === "not shown") return "Neither is shown to be better here, which does not mean that they are equal.";
  return `${verdict[0].toUpperCase()}${verdict.slice(1)}.`;
}

// Say why the verdict does not follow the draws won, if it names the other method or ignores a two-thirds majority.
function explainDrawCounts(names, cells, caveat) {
  const [wins, ties, losses] = cells.at(-2).split("-").map(Number);
  const [name, count] = wins > losses ? [names[0], wins] : [names[1], losses];
  const isLopsided = names.includes(cells.at(-1)) ? wins !== losses : 3 * count >= 2 * (wins + ties + losses);
  if (name === cells.at(-1) || !isLopsided) return [];
  return [createElement("p", {}, `${name} won ${count} of their ${wins + ties + losses} draws, but ${caveat}`)];
}

function summarizeVerdicts(names, verdicts) {
  const [first, second] = names;
  const [wins, losses] = names.map((name) => verdicts.filter((verdict) => verdict === name).length);
  return `${first} is shown to be better on ${wins} of their ${verdicts.length} datasets, and ${second} on ${losses}.`;
}

function createList(table, cells) {
  const items = table.header.slice(0, -1).flatMap((title, column) =>
    cells[column] === EMPTY_CELL
      ? []
      : [createElement("div", {}, createElement("dt", {}, title), createElement("dd", {}, cells[column]))],
  );
  return createElement("dl", { className: "comparison-statistics" }, ...items);
}

// The verdict column follows the board's name, so that it is visible on a narrow screen.
function createTable(table, getCells, names) {
  const createRow = (tag, [name, ...description], cells) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: tag === "th" ? "col" : "row", className: "text row-header" }, name),
      createElement(tag, { className: "text" }, cells.at(-1)),
      ...cells.slice(0, -1).map((text) => createElement(tag, {}, text)),
      ...description.map((text) => createElement(tag, { className: "text" }, text)),
    );
  const rows = table.boards.map((board) => {
    const [title, ...description] = board.about;
    const titleParts = title.split(/(?<=:)/).flatMap((part) => [part, createElement("wbr")]);
    const link = createElement("a", { href: ROOT_URL + board.path }, ...titleParts);
    return createRow("td", [link, ...description], getCells(board));
  });
  const header = createElement("thead", {}, createRow("th", table.about, table.header));
  const kind = table.about[0].toLowerCase();
  return createTableContainer(header, rows, `${names.join(" against ")} by ${kind}`, `-${kind.split(" ")[0]}`);
}

document.querySelectorAll(".comparison").forEach(initializeComparison);
