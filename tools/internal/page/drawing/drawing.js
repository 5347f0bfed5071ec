
(() => {
  const svg = document.getElementById("fabric");
  const about = document.getElementById("about");
  const { links } = JSON.parse(document.getElementById("fabric-data").textContent);
  const nodes = [...document.getElementById("nodes").children];
  const titles = nodes.map((node) => node.firstChild.textContent);
  const marks = [...document.getElementById("marks").children].reverse();
  const nameOf = (i) => titles[i].slice(0, titles[i].lastIndexOf(" · "));
  const guidOf = (i) => titles[i].slice(titles[i].lastIndexOf(" ") + 1);
  const nodesOf = (mark) => [...new Set(mark.dataset.nodes.split(" "))].filter(Boolean).map(Number);
  let matches = null; // the nodes that the search has found

  // light dims all other nodes, or with null none. It names the first few that have no room for a name.
  function light(lit, named = lit) {
    const mostNames = 8;
    const set = new Set(lit);
    svg.classList.toggle("focused", lit !== null);
    nodes.forEach((node, i) => node.classList.toggle("lit", set.has(i)));
    const names = document.getElementById("names");
    names.replaceChildren();
    for (const i of (named ?? []).slice(0, mostNames)) {
      if (nodes[i].querySelector("text")?.textContent !== nameOf(i)) addName(names, i);
    }
    nodes[named?.[0]]?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  // addName leaves out a name that would cover another.
  function addName(names, i) {
    const { e: x, f: y } = nodes[i].transform.baseVal[0].matrix;
    const text = document.createElementNS(svg.namespaceURI, "text");
    const others = [...names.children].map((other) => other.getBBox());
    text.textContent = nameOf(i);
    names.append(text);
    const half = text.getComputedTextLength() / 2;
    const view = svg.viewBox.baseVal;
    text.setAttribute("x", Math.max(half, Math.min(x + nodes[i].getBBox().width / 2, view.width + 2 * view.x - half)));
    text.setAttribute("y", y - 18);
    const a = text.getBBox();
    if (others.some((b) => a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height)) text.remove();
  }

  function showLinks(index) {
    const own = links.filter((link) => link.n.includes(index));
    const rows = own.map((link) => {
      const near = link.n.indexOf(index);
      const row = document.createElement("li");
      row.value = link.p[near];
      row.textContent = `${link.p[near]} → ${nameOf(link.n[1 - near])} port ${link.p[1 - near]}, ${link.r || "missing"}`;
      return row;
    });
    about.querySelector("h2").textContent = titles[index];
    about.querySelector("ul").replaceChildren(...rows.sort((a, b) => a.value - b.value));
    about.hidden = false;
    document.getElementById("own-wires").setAttribute("d", own.map((link) => link.d).join(""));
    light([index, ...own.flatMap((link) => link.n)], [index]);
  }

  document.addEventListener("choose", ({ detail: chosen }) => {
    about.hidden = true;
    document.getElementById("own-wires").removeAttribute("d");
    const isOn = (mark, i) => (chosen === null ? page.isShown(i) && !mark.classList.contains("info") : i === chosen);
    marks.forEach((mark, i) => mark.classList.toggle("off", !isOn(mark, i)));
    light(chosen === null ? matches : nodesOf(marks[chosen]));
  });

  // A search lights the nodes of that name, or else those of the items that it has left.
  document.addEventListener("search", ({ detail: words }) => {
    const named = [...titles.keys()].filter((i) => words.every((word) => titles[i].toLowerCase().includes(word)));
    matches = named.length ? named : marks.filter((_, i) => page.isShown(i)).flatMap(nodesOf);
    if (!words.length) matches = null;
    light(matches);
  });

  svg.addEventListener("click", (event) => {
    const index = nodes.indexOf(event.target.closest("g"));
    page.search(index < 0 ? "" : guidOf(index));
    if (index >= 0) showLinks(index);
  });

  let zoom = 1;
  for (const [id, factor] of [["zoom-in", 1.5], ["zoom-out", 1 / 1.5]]) {
    document.getElementById(id).addEventListener("click", () => {
      zoom = Math.max(1, Math.min(zoom * factor, 8));
      svg.style.setProperty("--zoom", zoom);
    });
  }
})();
