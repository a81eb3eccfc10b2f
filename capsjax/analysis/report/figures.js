// Points each download link at its picture, which is stored once, and says when a figure scrolls.
for (const plot of document.querySelectorAll(".plot")) {
  const [scroller, picture, hint, link] = [".scroller", "img", ".hint", "a"].map((x) => plot.querySelector(x));
  Object.assign(link, { href: picture.src, hidden: false });
  new ResizeObserver(() => {
    hint.hidden = scroller.scrollWidth <= scroller.clientWidth;
    scroller.tabIndex = hint.hidden ? -1 : 0;
  }).observe(scroller);
}
