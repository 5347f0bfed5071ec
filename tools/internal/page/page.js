"use strict";

const page = (() => {
  const box = document.getElementById("search");
  const items = [...document.querySelectorAll("#items > li")];
  const texts = items.map((item) => item.textContent.toLowerCase());
  const tell = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));
  let chosen = null;

  function choose(index) {
    items[chosen]?.classList.remove("chosen");
    chosen = index;
    items[chosen]?.classList.add("chosen");
    tell("choose", chosen);
  }

  // An item stays if it holds every word.
  function filter() {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    let shown = 0;
    items.forEach((item, i) => {
      item.hidden = !words.every((word) => texts[i].includes(word));
      if (!item.hidden) shown++;
    });
    document.getElementById("shown").value = words.length ? `${shown} of ${items.length}` : shown;
    document.getElementById("none").hidden = shown > 0;
    choose(null);
    tell("search", words);
  }

  function search(text) {
    box.value = text;
    filter();
  }

  items.forEach((item, i) => {
    const toggle = (event) => event.target.closest("details") || choose(i === chosen ? null : i);
    item.addEventListener("click", toggle);
    item.addEventListener("keydown", (event) => event.key === "Enter" && toggle(event));
  });
  box.addEventListener("input", filter);
  document.addEventListener("keydown", (event) => event.key === "Escape" && search(""));
  return { search, isShown: (index) => !items[index].hidden };
})();
