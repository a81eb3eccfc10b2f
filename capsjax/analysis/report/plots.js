// Points each download link at its plot, which is stored once.
for (const plot of document.querySelectorAll(".plot")) {
  Object.assign(plot.querySelector("a"), { href: plot.querySelector("img").src, hidden: false });
}

// Says when a plot or a table scrolls.
for (const scroller of document.querySelectorAll(".scroller")) {
  const hint = scroller.parentElement.querySelector(".hint");
  new ResizeObserver(() => {
    hint.hidden = scroller.scrollWidth <= scroller.clientWidth;
    scroller.tabIndex = hint.hidden ? -1 : 0;
  }).observe(scroller);
}

// In a section with a chooser, shows only the parts that belong to the chosen image.
for (const chooser of document.querySelectorAll(".chooser")) {
  chooser.addEventListener("change", ({ target }) => {
    for (const part of chooser.closest("section").querySelectorAll("[data-choice]")) {
      part.hidden = part.dataset.choice !== target.value;
    }
  });
}
