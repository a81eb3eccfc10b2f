// Runs the decoder that sliders.py packed, each time that a slider moves.
(() => {
  const find = (id) => document.getElementById(id);
  if (!find("sliders-data")) return;
  const data = JSON.parse(find("sliders-data").textContent);

  function unpack(text, Type) {
    const characters = atob(text);
    const bytes = new Uint8Array(characters.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
    return new Type(bytes.buffer);
  }
  const layers = data.layers.map((layer) => ({
    kernel: unpack(layer.kernel, Int8Array),
    scale: unpack(layer.scale, Float32Array),
    bias: unpack(layer.bias, Float32Array),
  }));

  function decode(pose, first) {
    let x = [...Array(first).fill(0), ...pose];
    for (const layer of layers) {
      const sums = new Float32Array(layer.bias.length);
      x.forEach((value, input) => {
        if (value === 0) return;
        const row = layer.kernel.subarray(input * sums.length);
        for (let j = 0; j < sums.length; j++) sums[j] += value * row[j];
      });
      const bend = layer === layers.at(-1) ? (z) => 1 / (1 + Math.exp(-z)) : (z) => Math.max(z, 0);
      x = sums.map((sum, j) => bend(sum * layer.scale[j] + layer.bias[j]));
    }
    return x;
  }

  function draw(canvas, pose, first) {
    const [height, width, channels] = data.shape;
    const values = decode(pose, first);
    const picture = new ImageData(width, height);
    for (let i = 0; i < height * width; i++) {
      const pixel = values.subarray(i * channels, (i + 1) * channels);
      const grey = pixel.reduce((a, b) => a + b) / channels;
      const colour = channels === 3 ? pixel : [grey, grey, grey];
      picture.data.set([...colour, 1].map((value) => 255 * value), 4 * i);
    }
    Object.assign(canvas, { width, height });
    canvas.getContext("2d", { willReadFrequently: true }).putImageData(picture, 0, 0);
  }

  function start() {
    const image = data.images[document.querySelector("[name=slid]:checked").value];
    const pose = [...image.pose];
    const rows = pose.map((value, index) => {
      const [row, slider, shown] = ["label", "input", "output"].map((x) => document.createElement(x));
      Object.assign(slider, { type: "range", min: -50, max: 50, value: 0 });
      shown.value = value.toFixed(2);
      slider.oninput = () => {
        pose[index] = value + (image.reach * slider.value) / slider.max;
        shown.value = pose[index].toFixed(2);
        draw(find("after"), pose, image.first);
      };
      row.append(String(index), slider, shown);
      return row;
    });
    find("numbers").replaceChildren(...rows);
    find("capsule").textContent = image.name;
    for (const id of ["before", "after"]) draw(find(id), pose, image.first);
  }

  for (const choice of document.getElementsByName("slid")) choice.onchange = start;
  find("reset").onclick = start;
  start();
})();
