const EMPTY_CELL = "–";
const MIN_ROWS_FOR_FILTER = 10;

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Add sorting, filtering and CSV download to a `.table` container. `suffix` ends its parameters' names in the URL.
function addTableControls(container, suffix) {
  const table = container.querySelector("table");
  const viewport = container.querySelector(".scroll");
  const title = viewport.ariaLabel;
  const headers = [...table.tHead.querySelectorAll("th")];
  // `sort` is a column's number from 1, which is negative for descending order.
  const applySort = (sort) => headers[Math.abs(sort) - 1] && sortRows(table, headers[Math.abs(sort) - 1], Math.sign(sort));
  for (const [index, header] of headers.entries()) {
    const onclick = () => {
      const sort = header.ariaSort === "ascending" ? -index - 1 : index + 1;
      applySort(sort);
      writeParameters({ [`sort${suffix}`]: sort });
    };
    header.replaceChildren(createElement("button", { type: "button", onclick }, ...header.childNodes));
  }
  applySort(Number(readParameter(`sort${suffix}`)));
  const toolbar = createElement("div", { className: "toolbar" });
  if (table.tBodies[0].rows.length >= MIN_ROWS_FOR_FILTER) {
    const matchCount = createElement("output", { className: "note" });
    const input = createElement("input", { type: "search", placeholder: "Filter: a, b", ariaLabel: `Filter ${title}` });
    input.autocomplete = "off";
    input.value = readParameter(`filter${suffix}`) ?? "";
    if (input.value) matchCount.value = filterRows(table, input.value);
    input.oninput = () => {
      matchCount.value = filterRows(table, input.value);
      writeParameters({ [`filter${suffix}`]: input.value });
    };
    toolbar.append(matchCount, input);
  }
  const onclick = () => downloadCsv(table, title);
  toolbar.append(createElement("button", { type: "button", ariaLabel: `Download ${title} as CSV`, onclick }, "CSV"));
  viewport.before(toolbar);

  // The right edge fades while content overflows it.
  viewport.onscroll = () =>
    viewport.classList.toggle("overflowing", viewport.scrollLeft + viewport.clientWidth < viewport.scrollWidth - 2);
  new ResizeObserver(viewport.onscroll).observe(viewport);
}

// Return a `.table` container named `ariaLabel` with `header` (a thead), `rows` and the controls.
function createTableContainer(header, rows, ariaLabel, suffix) {
  const table = createElement("table", {}, header, createElement("tbody", {}, ...rows));
  const viewport = createElement("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel }, table);
  const container = createElement("div", { className: "table" }, viewport);
  addTableControls(container, suffix);
  return container;
}

// Sort by the column of `header`: by each cell's leading number, or else by its text. Empty cells stay last.
function sortRows(table, header, sign) {
  const getText = (row) => row.cells[header.cellIndex].textContent;
  const isEmpty = (row) => getText(row) === EMPTY_CELL;
  const parseNumber = (row) => parseFloat(getText(row).replaceAll(",", ""));
  const compareText = (a, b) => getText(a).localeCompare(getText(b), "en", { numeric: true });
  const rows = [...table.tBodies[0].rows].sort(
    (a, b) => isEmpty(a) - isEmpty(b) || sign * (parseNumber(a) - parseNumber(b) || compareText(a, b)),
  );
  for (const otherHeader of table.tHead.querySelectorAll("th")) otherHeader.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  table.tBodies[0].append(...rows);
}

// Show the rows whose text cells contain any comma-separated phrase of `query`. Return their count as text.
// Case, spaces, hyphens and underscores are ignored, so that "Deep-Treat" finds deeptreat.
function filterRows(table, query) {
  const normalize = (text) => text.toLowerCase().replace(/[\s_\p{Pd}]/gu, "");
  const phrases = query.split(",").map(normalize).filter(Boolean);
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const cells = [...row.querySelectorAll(".text, .row-header")];
    const text = cells.map((cell) => normalize(cell.textContent)).join("\n");
    row.hidden = phrases.length > 0 && !phrases.some((phrase) => text.includes(phrase));
  }
  return phrases.length ? `${rows.filter((row) => !row.hidden).length} of ${rows.length}` : "";
}

// Download the visible rows in their current order. The byte order mark makes spreadsheets read them as UTF-8.
function downloadCsv(table, title) {
  const quoteField = (text) => `"${(SPREADSHEET_FORMULA.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const getCellTexts = (row) => [...row.querySelectorAll(":scope > :not(.bar)")].map((cell) => cell.textContent);
  const getTexts = (row) => (row.dataset.csv ? JSON.parse(row.dataset.csv) : getCellTexts(row));
  const rows = [...table.rows].filter((row) => !row.hidden);
  const lines = rows.map((row) => getTexts(row).map((text) => (text === EMPTY_CELL ? "" : quoteField(text))).join(","));
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\n"), "\n"], { type: "text/csv" }));
  const stem = title.toLowerCase().match(/[a-z0-9_]+/g)?.join("-") ?? "table";
  createElement("a", { href, download: `${stem}.csv` }).click();
}

document.querySelectorAll(".table").forEach((container, index) => addTableControls(container, formatSuffix(index)));
