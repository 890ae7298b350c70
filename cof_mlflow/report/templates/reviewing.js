// Writes the `cof review` command for what the reader has ticked and typed. The page itself changes nothing.

(() => {
  const bar = document.getElementById("review");
  const command = bar.querySelector("textarea");
  const quoted = word => /^[\w=:.\/-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  const flag = (name, value) => value.startsWith("-") ? quoted(`--${name}=${value}`) : `--${name} ${quoted(value)}`;

  document.addEventListener("input", event => {
    if (!event.target.closest(".judge")) return;
    const flags = [...document.querySelectorAll(".judge")].flatMap(fields => {
      const label = fields.dataset.label;
      const name = fields.querySelector("[type=text]")?.value.trim();
      return [
        name && name !== label && flag("rename", `${label}=${name}`),
        fields.querySelector("[type=checkbox]:enabled")?.checked && flag("expect", name || label),
      ];
    }).filter(Boolean);
    command.value = ["cof review", bar.dataset.run, ...flags].join(" ");
    bar.querySelector("button").textContent = "Copy";
    bar.hidden = !flags.length;
    command.style.height = 0;
    command.style.height = `${command.scrollHeight + 2}px`;
    document.documentElement.style.scrollPaddingBottom = `${bar.offsetHeight + 12}px`;  // The focus stays in sight.
  });

  // MLflow's frame gives no access to the clipboard API, and this older way needs none.
  bar.querySelector("button").addEventListener("click", event => {
    command.select();
    event.target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  });
})();
