// Shows the chosen image's class scores and support, one routing iteration at a time.
(() => {
  const find = (id) => document.getElementById(id);
  if (!find("steps-data")) return;
  const images = JSON.parse(find("steps-data").textContent);
  const FITTING_LETTERS = 3; // under a bar, with ten bars across a phone
  const CELL = 112, HEADING = 48; // pixels of each class in the download, and of its two labels
  const chosen = () => images[document.querySelector("[name=stepped]:checked").value];
  let iteration = 0;

  function column(name, score) {
    const [whole, bar, value, label] = ["div", "div", "span", "span"].map((x) => document.createElement(x));
    bar.className = "bar";
    bar.style.setProperty("--score", `${100 * score}%`);
    value.textContent = score;
    label.textContent = whole.title = name;
    whole.append(value, bar, label);
    return whole;
  }

  function show(change) {
    const { names, scores, pictures } = chosen();
    iteration = Math.min(Math.max(iteration + change, 0), scores.length - 1);
    find("stepper").style.setProperty("--classes", names.length);
    find("bars").classList.toggle("long-names", names.some((name) => name.length > FITTING_LETTERS));
    find("bars").replaceChildren(...names.map((name, j) => column(name, scores[iteration][j])));
    find("support").src = pictures[iteration];
    find("iteration").value =
      scores.length > 1 ? `Iteration ${iteration + 1} of ${scores.length}` : "This routing makes one pass.";
    // A button that is truly disabled would lose the keyboard's focus.
    find("previous").ariaDisabled = iteration === 0;
    find("next").ariaDisabled = iteration === scores.length - 1;
  }

  // The download has each class's name and score above its pictures.
  function offerDownload() {
    const { row, names, scores } = chosen();
    const [picture, canvas] = [find("support"), document.createElement("canvas")];
    const width = CELL * names.length, height = (width * picture.naturalHeight) / picture.naturalWidth;
    const pen = Object.assign(canvas, { width, height: HEADING + height }).getContext("2d");
    Object.assign(pen, { fillStyle: "white", imageSmoothingEnabled: false }).fillRect(0, 0, width, HEADING);
    pen.drawImage(picture, 0, HEADING, width, height);
    Object.assign(pen, { fillStyle: "black", font: "16px sans-serif", textAlign: "center" });
    names.forEach((name, j) => {
      pen.fillText(name, CELL * (j + 0.5), 0.4 * HEADING, 0.95 * CELL);
      pen.fillText(scores[iteration][j], CELL * (j + 0.5), 0.85 * HEADING);
    });
    const download = `routing_image_${row}_iteration_${iteration + 1}.png`;
    Object.assign(find("save-routing"), { href: canvas.toDataURL(), download });
  }

  for (const choice of document.getElementsByName("stepped")) choice.onchange = () => show(0);
  find("previous").onclick = () => show(-1);
  find("next").onclick = () => show(1);
  find("support").onload = offerDownload;
  show(0);
})();
