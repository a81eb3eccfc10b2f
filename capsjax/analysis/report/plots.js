// Points each download link at its plot, which is stored once, and says when a plot scrolls.
for (const plot of document.querySelectorAll(".plot")) {
  const [scroller, picture, hint, link] = [".scroller", "img", ".hint", "a"].map((x) => plot.querySelector(x));
  Object.assign(link, { href: picture.src, hidden: false });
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
