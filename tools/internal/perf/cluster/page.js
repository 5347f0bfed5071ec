
// The heat maps show the flows of the chosen suspect, or else those that fit the search.
(() => {
  const cells = [...document.querySelectorAll(".heat g rect")];
  let words = [];
  function show(chosen) {
    for (const cell of cells) {
      const shown = chosen === null
        ? words.every((word) => cell.textContent.toLowerCase().includes(word))
        : (cell.dataset.suspects ?? "").split(" ").includes(String(chosen));
      cell.classList.toggle("faded", !shown);
    }
  }
  document.addEventListener("choose", (event) => show(event.detail));
  document.addEventListener("search", (event) => {
    words = event.detail;
    show(null);
  });
})();
