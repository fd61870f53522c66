// Display the method chooser. Every answer is computed when the page is rendered, and its parts are indices of `pool`.
function initializeChooser(container) {
  const { fields, header, goals, pool } = JSON.parse(container.querySelector("script").textContent);
  const controls = Object.fromEntries(fields.map((field) => [field.name, createControl(field)]));
  const labels = fields.map(({ name, label }) =>
    createElement("label", {}, createElement("span", {}, label), controls[name]),
  );
  const form = createElement("form", { autocomplete: "off", oninput: handleInput }, ...labels);
  form.onsubmit = (event) => event.preventDefault();
  const verdict = createElement("p", { className: "verdict", role: "status" });
  const warning = createElement("p", { className: "warning" });
  const results = createElement("div");
  container.append(form, warning, verdict, results);

  function handleInput() {
    writeParameters(Object.fromEntries(fields.map(({ name }) => [name, controls[name].value])));
    renderAnswer();
  }

  function renderAnswer() {
    const goal = goals[controls.goal.selectedIndex];
    const usedNames = ["goal", "time", ...goal.criteria.map(({ name }) => name)];
    for (const { name } of fields) controls[name].disabled = !usedNames.includes(name);
    results.replaceChildren();
    warning.hidden = true;
    const invalidField = fields.find(({ name }) => !controls[name].checkValidity());
    if (invalidField) {
      verdict.textContent = `${invalidField.label} must be a whole number of at least ${invalidField.min}.`;
      return;
    }
    const getOption = ({ name, edges }) =>
      edges.length
        ? edges.findIndex((edge, index) => controls[name].valueAsNumber <= edge || index === edges.length - 1)
        : controls[name].selectedIndex;
    const caseIndex = goal.criteria.reduce((index, criterion) => index * criterion.size + getOption(criterion), 0);
    const { match, isNear, note, facts, answers } = pool[goal.cases[caseIndex]];
    const answer = pool[answers[controls.time.selectedIndex]];
    warning.textContent = pool[match];
    warning.hidden = isNear;
    verdict.textContent = pool[answer.verdict];
    if (answer.rows) {
      results.append(
        createElement("p", {}, pool[answer.reason]),
        createRanking(answer),
        createElement("p", { className: "note" }, `${isNear ? pool[match] : ""} ${pool[note]}`),
        ...pool[answer.commands].flatMap(([description, command]) => [
          createElement("p", {}, description),
          createElement("pre", {}, createElement("code", {}, ...wrapWords(command))),
        ]),
      );
    }
    const items = pool[facts].flatMap((fact) => ["dt", "dd"].map((tag, i) => createElement(tag, {}, pool[fact][i])));
    results.append(
      createElement("h2", {}, "The draws behind this answer"),
      createElement("dl", { className: "facts" }, ...items),
    );
  }

  function createRanking({ rows, chosenRow }) {
    const createRow = (tag, [name, ...cells], className = "") =>
      createElement(
        "tr",
        { className },
        createElement("th", { scope: tag === "th" ? "col" : "row", className: "text row-header" }, name),
        ...cells.map((text) => createElement(tag, {}, text)),
      );
    const bodyRows = rows.map((row, index) => {
      const [method, ...cells] = pool[row];
      const [label, path] = pool[method];
      const link = createElement("a", { href: ROOT_URL + path }, label);
      return createRow("td", [link, ...cells], index === chosenRow ? "bold" : "");
    });
    const head = createElement("thead", {}, createRow("th", header));
    return createTableContainer(head, bodyRows, "Best methods on these draws", "-best");
  }

  renderAnswer();
}

// Return each word of `command` in a span, since a browser would break a line after an option's hyphens.
function wrapWords(command) {
  return command.split(/( )/).map((word) => (word === " " ? word : createElement("span", {}, word)));
}

// Return a menu or a number input for `field`, with the value that the URL gives it, if any.
function createControl({ name, options, value = 0, min }) {
  const urlValue = readParameter(name);
  if (!options) return createElement("input", { name, type: "number", required: true, min, value: urlValue ?? value });
  const select = createElement("select", { name }, ...options.map((text) => new Option(text, text.split(" (")[0])));
  const urlIndex = [...select.options].findIndex((option) => option.value === urlValue);
  select.selectedIndex = urlIndex >= 0 ? urlIndex : value;
  return select;
}

document.querySelectorAll(".chooser").forEach(initializeChooser);
