// Controls keep their state in the URL's query, so that it can be shared, and is restored by Back and by reloading.

let appliedQuery = location.search;

// Earlier pages linked to a comparison through the fragment, so that is read too.
function readParameter(name) {
  return new URLSearchParams(location.search).get(name) ?? new URLSearchParams(location.hash.slice(1)).get(name);
}

// Set the query parameters in `values` without adding a history entry. An empty value removes its parameter.
function writeParameters(values) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(values)) {
    if (value === "") url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  try {
    history.replaceState(null, "", url);
    appliedQuery = location.search;
  } catch (error) {
    if (error.name !== "SecurityError") throw error; // a frame in a notebook has no address of its own
  }
}

// Return what distinguishes the parameters of a page's control at `index` from those of the first of its kind.
function formatSuffix(index) {
  return index ? `${index + 1}` : "";
}

// Back between two anchors of one document restores a query without loading the page again.
addEventListener("popstate", () => location.search === appliedQuery || location.reload());
