// Shows the chosen image's class scores and support, one routing iteration at a time.
(() => {
  const find = (id) => document.getElementById(id);
  if (!find("steps-data")) return;
  const images = JSON.parse(find("steps-data").textContent);
  const FITTING_LETTERS = 3; // under a bar, with ten bars across a phone
  let iteration = 0;

  function column(name, score) {
    const [whole, bar, value, label] = ["div", "div", "span", "span"].map((x) => document.createElement(x));
    bar.className = "bar";
    bar.style.setProperty("--score", `${100 * score}%`);
    value.textContent = score.toFixed(2);
    label.textContent = whole.title = name;
    whole.append(value, bar, label);
    return whole;
  }

  function show(change) {
    const { names, scores, pictures } = images[document.querySelector("[name=stepped]:checked").value];
    iteration += change;
    find("stepper").style.setProperty("--classes", names.length);
    find("bars").classList.toggle("long-names", names.some((name) => name.length > FITTING_LETTERS));
    find("bars").replaceChildren(...names.map((name, j) => column(name, scores[iteration][j])));
    find("support").src = pictures[iteration];
    find("iteration").value =
      scores.length > 1 ? `Iteration ${iteration + 1} of ${scores.length}` : "This routing makes one pass.";
    find("previous").disabled = iteration === 0;
    find("next").disabled = iteration === scores.length - 1;
  }

  for (const choice of document.getElementsByName("stepped")) choice.onchange = () => show(0);
  find("previous").onclick = () => show(-1);
  find("next").onclick = () => show(1);
  show(0);
})();
