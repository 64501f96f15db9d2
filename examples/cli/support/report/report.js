// Draws the report from the figures that figures.c wrote. Names and paths only ever become text nodes.
"use strict";

const report = JSON.parse(document.getElementById("figures").textContent);
const isDetector = report.kind === "detector";
const PALETTE =
    ["#2563eb", "#f59e0b", "#16a34a", "#db2777", "#06b6d4", "#8b5cf6", "#a16207", "#ef4444", "#84cc16", "#64748b"];
const VERDICTS = {
    correct: {title: "Correct", colour: "#22c55e", meaning: "the right class in the right place"},
    wrong_class: {title: "Wrong class", colour: "#e879f9", meaning: "on an object of another class"},
    duplicate: {title: "Duplicate", colour: "#38bdf8", meaning: "a second box on one object"},
    misplaced: {title: "Misplaced", colour: "#fb923c", meaning: "overlaps its object too little"},
    spurious: {title: "Spurious", colour: "#f43f5e", meaning: "on nothing that is labelled"},
    missed: {title: "Missed", colour: "#facc15", meaning: "a label that nothing found"},
};
const IGNORED = {
    title: "Crowd or difficult (dashed)",
    colour: "#cbd5e1"
};
const MATRIX_CLASSES = 80; // the most that the confusion matrix shows
const FEW_LABELS = 10;     // below this, a class's figures are mostly chance

const ratio = (part, whole) => (whole ? part / whole : null);
const percent = value => (value === null ? "\u2013" : `${(100 * value).toFixed(1)}%`);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${
    number === 1           ? "" :
        noun.endsWith("s") ? "es" :
                             "s"}`;
const nameOf = id => (id === null ? "background" : report.classes[id].name);
const quoted = id => `\u201c${nameOf(id)}\u201d`;
const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}\u2026` : text);
const textWidth = text => [...text].reduce((sum, c) => sum + (c > "\u2e80" ? 1 : 0.6), 0); // roughly, in ems
const fileName = path => path.split(/[\\/]/).pop();

const classes = report.classes.map((figures, id) => {
    const precision = ratio(figures.true_positives, figures.true_positives + figures.false_positives);
    const recall = ratio(figures.true_positives, figures.labels);
    return {...figures, id, precision, recall, score: figures.labels ? (isDetector ? figures.ap : recall) : null};
});
const labelled = classes.filter(c => c.labels);
const hasColours = classes.length <= PALETTE.length;
const confused =
    report.confusion.filter(cell => cell.label !== null && cell.predicted !== null && cell.label !== cell.predicted)
        .sort((a, b) => b.count - a.count);

// -- Elements --

function fill(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    for (const child of children.flat())
        if (child !== null) element.append(child);
    return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = text => html("p", {class: "note"}, text);
const section = (id, title, text, ...content) => html("section", {id}, html("h2", {}, title), note(text), ...content);
const swatch = colour => html("span", {class: "swatch", style: `background: ${colour}`});
const legend = entries => html("div", {class: "legend"}, entries.map(e => html("span", {}, swatch(e.colour), e.title)));
const bar = (share, colour = "var(--accent)") =>
    html("span", {class: "bar"}, html("span", {style: `width: ${100 * (share ?? 0)}%; background: ${colour}`}));
const row = (tag, cells) => html("tr", {}, cells.map(cell => html(tag, {}, cell)));
const table = (heads, rows) =>
    html("div", {class: "scroll"}, html("table", {}, row("th", heads), rows.map(cells => row("td", cells))));

// -- The summary --

function heading() {
    const facts = [count(report.image_count, "image"), count(report.labels, "label"), count(classes.length, "class")];
    document.title = `Evaluation of ${fileName(report.weights)}`;
    return html(
        "header", {}, html("h1", {}, document.title), note(`${report.cfg} on ${report.data}: ${facts.join(", ")}`));
}

function tiles() {
    const tile = (value, title) =>
        html("div", {class: "tile"}, html("b", {}, value), html("span", {class: "note"}, title));
    if (!isDetector) {
        const meanRecall = ratio(labelled.reduce((sum, c) => sum + c.recall, 0), labelled.length);
        return html(
            "div", {class: "tiles"}, tile(percent(report.top_1), "top-1 accuracy"),
            report.n > 1 ? tile(percent(report.top_n), `top-${report.n} accuracy`) : null,
            tile(percent(meanRecall), "mean over the classes"),
            tile(report.images_with_mistakes.toLocaleString("en"), "images wrong"));
    }
    return html(
        "div", {class: "tiles"}, tile(percent(report.map), `mAP at IoU ${report.iou}`),
        tile(percent(report.coco.ap), "COCO AP, IoU 0.5 to 0.95"),
        tile(
            percent(ratio(report.true_positives, report.true_positives + report.false_positives)),
            `precision at ${report.threshold}`),
        tile(percent(ratio(report.true_positives, report.labels)), `recall at ${report.threshold}`),
        tile(report.curves.best_threshold.toFixed(2), `best threshold, F1 ${percent(report.curves.best_f1)}`));
}

// -- What to do next. Each piece of advice is a finding and a remedy, or null if it does not apply --

function someNames(list) {
    const names = list.slice(0, 4).map(c => quoted(c.id)).join(", ");
    return list.length > 4 ? `${names} and ${list.length - 4} more` : names;
}

function commonestMistake() {
    const remedies = {
        missed: "Add training images like the worst ones below, train longer, or raise the network's width and height.",
        spurious:
            "Look below for real objects that lack a label. Add images of such backgrounds, with empty label files.",
        misplaced:
            "Check that the labels fit tightly and alike, train longer, or raise the network's width and height.",
        duplicate: "Lower -nms. Where one object gets two classes, keep only the best class of each box.",
        wrong_class: "Check the labels of the classes that are confused, and add images of them.",
    };
    const kinds = Object.keys(remedies).sort((a, b) => report.verdicts[b] - report.verdicts[a]);
    const total = kinds.reduce((sum, kind) => sum + report.verdicts[kind], 0);
    const {title, meaning} = VERDICTS[kinds[0]];
    return total ?
        [
            `${report.verdicts[kinds[0]]} of the ${total} mistakes are \u201c${title.toLowerCase()}\u201d: ${meaning}.`,
            remedies[kinds[0]]
        ] :
        null;
}

function betterThreshold() {
    const {best_threshold: best, best_f1: f1} = report.curves;
    const present = 2 * report.true_positives / (report.true_positives + report.false_positives + report.labels);
    if (!(f1 > present + 0.01)) return null;
    return [
        `Detect with -thresh ${best}.`,
        `That raises F1 from ${percent(present)} to ${percent(f1)}, without any training.`
    ];
}

function smallObjects() {
    const small = report.coco.ap_small, larger = report.coco.ap_medium ?? report.coco.ap_large;
    if (small === null || !(small < larger / 2)) return null;
    return [
        `Small objects lag: AP ${percent(small)}, against ${percent(larger)} for the next size.`,
        "Raise the network's width and height, or detect with -tile."
    ];
}

function looseBoxes() {
    if (!(report.coco.ap50 > 0.2 && report.coco.ap75 < report.coco.ap50 / 2)) return null;
    return [
        `Boxes are loose: AP falls from ${percent(report.coco.ap50)} at IoU 0.5 to ${
            percent(report.coco.ap75)} at 0.75.`,
        "If tight boxes matter, train longer or at a larger size."
    ];
}

function weakClasses() {
    const mean = labelled.reduce((sum, c) => sum + c.score, 0) / labelled.length;
    const weak = labelled.filter(c => c.labels >= FEW_LABELS && c.score < 0.8 * mean).sort((a, b) => a.score - b.score);
    if (!weak.length) return null;
    return [
        `Weakest: ${someNames(weak)}, from ${percent(weak[0].score)} against a mean of ${percent(mean)}.`,
        "More training images of these will gain the most."
    ];
}

function confusedPair() {
    const worst = confused.find(cell => cell.count >= 3 && cell.count >= 0.1 * classes[cell.label].labels);
    if (!worst) return null;
    return [
        `${quoted(worst.label)} is taken for ${quoted(worst.predicted)} in ${worst.count} of ${
            classes[worst.label].labels} cases.`,
        "Check the labels of both. If people cannot tell them apart either, make them one class."
    ];
}

function scarceClasses() {
    const absent = classes.filter(c => !c.labels), scarce = labelled.filter(c => c.labels < FEW_LABELS);
    const findings = [
        absent.length ?
            `No labels to evaluate${isDetector ? ", so they count as 0 in the mAP" : ""}: ${someNames(absent)}.` :
            "",
        scarce.length ? `Under ${FEW_LABELS} labels, so their figures are mostly chance: ${someNames(scarce)}.` : "",
    ];
    return absent.length + scarce.length ? [findings.join(" ").trim(), "Add images of them to the validation set."] :
                                           null;
}

function nothingFound() {
    if (report.true_positives || !report.labels) return null;
    return [
        "Nothing is right yet.",
        "Check that the weights, the cfg and the order of the classes belong together, and train longer."
    ];
}

function unreadableImages() {
    if (!report.unreadable) return null;
    return [
        `${count(report.unreadable, "image")} could not be read, and their labels count as missed.`,
        "darknet check names them."
    ];
}

function confidentMistakes() {
    if (!report.images.length) return null;
    return ["Look at the most confident mistakes below.", "They are often images in the wrong class."];
}

function advice() {
    const sources = isDetector ? [betterThreshold, commonestMistake, smallObjects, looseBoxes] : [confidentMistakes];
    const pieces = [unreadableImages, nothingFound, ...sources, weakClasses, confusedPair, scarceClasses]
                       .map(source => source())
                       .filter(Boolean);
    if (!pieces.length)
        pieces.push(["No mistakes.", "Make sure with darknet check that no validation image is also trained on."]);
    return html(
        "section", {id: "advice"}, html("h2", {}, "What to do next"),
        html("ol", {}, pieces.map(([finding, remedy]) => html("li", {}, html("b", {}, finding), " ", remedy))));
}

// -- Mistakes and sizes --

function verdicts() {
    const most = Math.max(...Object.values(report.verdicts));
    const rows = Object.entries(VERDICTS).map(
        ([kind, {title, colour, meaning}]) => [
            [title, " ", html("span", {class: "note"}, meaning)],
            [report.verdicts[kind].toLocaleString("en"), bar(ratio(report.verdicts[kind], most), colour)],
    ]);
    return section(
        "verdicts", "Kinds of mistake", `Detections with a score above ${report.threshold}, and missed labels.`,
        table(["Verdict", "Count"], rows));
}

function sizes() {
    const coco = report.coco;
    const rows = [
        ["Small", "up to 32 \u00d7 32", coco.ap_small, coco.ar_small],
        ["Medium", "up to 96 \u00d7 96", coco.ap_medium, coco.ar_medium],
        ["Large", "", coco.ap_large, coco.ar_large],
        ["All", "", coco.ap, coco.ar100],
    ].map(([title, range, ap,
            ar]) => [[title, " ", html("span", {class: "note"}, range)], [percent(ap), bar(ap)], percent(ar)]);
    return section(
        "sizes", "By size", "COCO's figures, by an object's area in the image's own pixels.",
        table(["Objects", "AP", "Recall"], rows),
        html(
            "p", {class: "note", style: "margin: 10px 0 0"},
            `AP is ${percent(coco.ap50)} at IoU 0.5 and ${percent(coco.ap75)} at 0.75. Recall is ${
                percent(coco.ar1)} ` +
                `with one detection for each class and image, and ${percent(coco.ar10)} with ten.`));
}

// -- Curves --

const PLOT = {
    left: 46,
    top: 14,
    width: 480,
    height: 270
};
const plotX = x => PLOT.left + PLOT.width * x;
const plotY = y => PLOT.top + PLOT.height * (1 - y);

// Each line has 101 values, from 0 to 1 on both axes.
function chart(xTitle, yTitle, lines, ...marks) {
    const ticks = [0, 0.2, 0.4, 0.6, 0.8, 1].flatMap(
        tick =>
            [svg("line", {class: "grid", x1: plotX(tick), x2: plotX(tick), y1: plotY(0), y2: plotY(1)}),
             svg("line", {class: "grid", x1: plotX(0), x2: plotX(1), y1: plotY(tick), y2: plotY(tick)}),
             svg("text", {x: plotX(tick), y: plotY(0) + 16, "text-anchor": "middle"}, `${tick}`),
             svg("text", {x: plotX(0) - 6, y: plotY(tick) + 4, "text-anchor": "end"}, `${tick}`),
    ]);
    const polylines = lines.map(({values, colour, title, width = 1.8, opacity = 1}) => {
        const points = values.map((value, i) => `${plotX(i / 100).toFixed(1)},${plotY(value).toFixed(1)}`).join(" ");
        return svg(
            "polyline", {points, style: `stroke: ${colour}`, "stroke-width": width, opacity}, svg("title", {}, title));
    });
    return svg(
        "svg", {class: "chart", viewBox: "0 0 540 322", role: "img", "aria-label": `${yTitle} against ${xTitle}`},
        ticks, polylines, svg("text", {x: plotX(0.5), y: 318, "text-anchor": "middle"}, xTitle),
        svg("text", {transform: `translate(12 ${plotY(0.5)}) rotate(-90)`, "text-anchor": "middle"}, yTitle), marks);
}

function precisionRecall(chosen) {
    const line = (c, colour, more) => ({values: c.curves.precision_by_recall, colour, title: c.name, ...more});
    const lines = labelled.slice(0, 200).map(
        c => hasColours ? line(c, PALETTE[c.id], {opacity: chosen ? 0.3 : 1}) :
                          line(c, "var(--faint)", {width: 1, opacity: 0.22}));
    const bold = [line({...report, name: "mean of the classes"}, "var(--ink)", {width: 3})];
    if (chosen) bold.push(line(chosen, hasColours ? PALETTE[chosen.id] : "var(--accent)", {width: 3}));
    return section(
        "precision-recall", "Precision against recall",
        "Click a class in the table to see its curves.",
        chart("Recall", "Precision", [...lines, ...bold]), legend(hasColours ? [...lines, bold[0]] : bold));
}

function thresholds(chosen) {
    const curves = (chosen ?? report).curves, x = plotX(curves.best_threshold), y = plotY(curves.best_f1);
    const detected = curves.precision.findLastIndex(value => value > 0) + 1; // above that, nothing is right
    const lines = [
        {values: curves.precision.slice(0, detected), colour: PALETTE[0], title: "precision"},
        {values: curves.recall, colour: PALETTE[1], title: "recall"},
        {values: curves.f1, colour: "var(--ink)", title: "F1", width: 3},
    ];
    const isLeft = curves.best_threshold < 0.6;
    return section(
        "thresholds", "F1 against the threshold", chosen ? `Of ${quoted(chosen.id)}.` : "Of all classes together.",
        chart(
            "Threshold of the score", "F1, precision, recall", lines,
            svg("line", {x1: x, x2: x, y1: y, y2: plotY(0), style: "stroke: var(--ink)", "stroke-dasharray": "3 3"}),
            svg("circle", {cx: x, cy: y, r: 5, style: "fill: var(--ink)"}),
            svg("text",
                {class: "best", x: x + (isLeft ? 8 : -8), y: plotY(0) - 8, "text-anchor": isLeft ? "start" : "end"},
                `best at ${curves.best_threshold.toFixed(2)}: F1 ${percent(curves.best_f1)}`)),
        legend(lines));
}

// -- The classes --

function classColumns() {
    const share = (title, value) => ({title, value, show: c => percent(value(c))});
    const columns = [
        {title: "Class", value: c => c.id, show: c => [hasColours ? swatch(PALETTE[c.id]) : null, c.name]},
        {title: isDetector ? "Labels" : "Images", value: c => c.labels, show: c => c.labels.toLocaleString("en")},
        {
            title: isDetector ? `AP at IoU ${report.iou}` : "Accuracy",
            value: c => c.score,
            show: c => [percent(c.score), bar(c.score)]
        },
    ];
    if (!isDetector) return [...columns, share("Precision", c => c.precision)];
    return [
        ...columns, share("COCO AP", c => c.coco.ap), share("Small", c => c.coco.ap_small),
        share("Medium", c => c.coco.ap_medium), share("Large", c => c.coco.ap_large),
        share("Precision", c => c.precision), share("Recall", c => c.recall), {
            title: "Best threshold",
            value: c => c.curves.best_threshold,
            show: c => (c.curves.best_f1 ? c.curves.best_threshold.toFixed(2) : "\u2013")
        }
    ];
}

// `onChoose` gets the class whose row was clicked, or null after a second click.
function classTable(onChoose) {
    const columns = classColumns(), body = html("tbody", {});
    const rows = new Map(classes.map(c => [c, row("td", columns.map(column => column.show(c)))]));
    const heads = columns.map(column => html("th", {}, html("button", {}, column.title)));
    function sortBy(index) {
        const sign = heads[index].getAttribute("aria-sort") === "ascending" ? -1 : 1, {value} = columns[index];
        for (const head of heads) head.removeAttribute("aria-sort");
        heads[index].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
        const order = (a, b) => (value(a) === null) - (value(b) === null) || sign * (value(a) - value(b));
        for (const c of [...classes].sort(order)) body.append(rows.get(c));
    }
    heads.forEach((head, index) => head.addEventListener("click", () => sortBy(index)));
    rows.forEach((element, c) => element.addEventListener("click", () => {
        const isChosen = !element.classList.contains("chosen");
        rows.forEach(other => other.classList.toggle("chosen", isChosen && other === element));
        onChoose(isChosen ? c : null);
    }));
    sortBy(2);
    return section(
        "classes", "Classes",
        `The weakest first${
            classes.length > 20 ? `; scroll for all ${classes.length}` : ""}. Click a heading to sort by it.`,
        html("div", {class: "scroll tall"}, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
}

// -- The confusion matrix --

// The ids to show, with null for the background. Of many classes, those with the most mistakes.
function matrixClasses() {
    const mistakes = c => c.labels - c.true_positives + c.false_positives;
    const shown = classes.filter(c => c.labels || c.false_positives)
                      .sort((a, b) => mistakes(b) - mistakes(a))
                      .slice(0, MATRIX_CLASSES);
    const ids = shown.map(c => c.id).sort((a, b) => a - b);
    return report.confusion.some(cell => cell.label === null || cell.predicted === null) ? [...ids, null] : ids;
}

function matrix(ids) {
    const side = Math.max(12, Math.min(72, Math.floor(620 / ids.length))), font = Math.min(13, side - 2);
    const names = ids.map(id => shortened(nameOf(id), 20));
    const margin = 30 + font * Math.max(...names.map(textWidth), 0);
    const size = margin + side * ids.length, place = new Map(ids.map((id, i) => [id, margin + side * i]));
    const text = (attributes, content) =>
        svg("text", {style: `font-size: ${font}px`, "dominant-baseline": "central", ...attributes}, content);
    const parts = ids.flatMap(
        (id, i) =>
            [svg("rect", {
                 x: margin,
                 y: place.get(id),
                 width: size - margin,
                 height: side,
                 style: "fill: var(--faint)",
                 opacity: i % 2 ? 0.04 : 0.08
             }),
             svg("rect", {
                 x: place.get(id),
                 y: margin,
                 width: side,
                 height: size - margin,
                 style: "fill: var(--faint)",
                 opacity: i % 2 ? 0 : 0.04
             }),
             text({x: margin - 6, y: place.get(id) + side / 2, "text-anchor": "end"}, names[i]),
             text({transform: `translate(${place.get(id) + side / 2} ${margin - 6}) rotate(-90)`}, names[i]),
    ]);
    for (const cell of report.confusion.filter(one => place.has(one.label) && place.has(one.predicted))) {
        const whole = cell.label === null ?
            classes[cell.predicted].true_positives + classes[cell.predicted].false_positives :
            classes[cell.label].labels;
        const x = place.get(cell.predicted), y = place.get(cell.label),
              colour = cell.label === cell.predicted ? "var(--good)" : "var(--bad)";
        parts.push(svg(
            "g", {}, svg("title", {}, `${nameOf(cell.label)} predicted as ${nameOf(cell.predicted)}: ${cell.count}`),
            svg("rect", {
                x: x + 0.5,
                y: y + 0.5,
                width: side - 1,
                height: side - 1,
                rx: 2,
                style: `fill: ${colour}`,
                opacity: 0.12 + 0.63 * cell.count / whole
            }),
            side >= 28 ? text({x: x + side / 2, y: y + side / 2, "text-anchor": "middle"}, `${cell.count}`) : null));
    }
    const middle = (margin + size) / 2, axis = {"text-anchor": "middle", "font-weight": 600};
    return svg(
        "svg", {class: "matrix", width: size, height: size, role: "img", "aria-label": "Confusion matrix"}, parts,
        svg("text", {x: middle, y: 12, ...axis}, "Predicted"),
        svg("text", {transform: `translate(12 ${middle}) rotate(-90)`, ...axis}, "Labelled"));
}

function confusion() {
    const ids = matrixClasses(), shown = ids.filter(id => id !== null).length;
    const text = "The stronger a cell's colour, the larger its share of the class." +
        (isDetector ?
             " The background's column holds the missed labels, and its row the detections that took no label." :
             "") +
        (shown < classes.length ? ` These are the ${shown} of the ${classes.length} classes that ${
                                      shown < MATRIX_CLASSES ? "occur" : "have the most mistakes"}.` :
                                  "");
    const pairs =
        confused.slice(0, 8).map(cell => `${nameOf(cell.label)} as ${nameOf(cell.predicted)} (${cell.count})`);
    return section(
        "confusion", "Confusion matrix", text,
        ids.length > 12 && pairs.length ? html("p", {}, html("b", {}, "Most often confused: "), pairs.join(", ")) :
                                          null,
        html("div", {class: "scroll"}, matrix(ids)));
}

// -- The worst images --

// Where each mark's caption goes. One that would cover an earlier caption gets null.
function placeCaptions(marks, width, height, font) {
    const placed = [];
    return marks.map(({box: [x, y, across, down], title}) => {
        const text = shortened(title, 24), length = font * textWidth(text);
        const left = Math.max(Math.min((x - across / 2) * width, width - length), 0);
        const baseline = Math.max((y - down / 2) * height - font / 4, font);
        const covers = other => Math.abs(other.baseline - baseline) < font && other.left < left + length &&
            left < other.left + other.length;
        if (placed.some(covers)) return null;
        placed.push({text, left, baseline, length});
        return placed.at(-1);
    });
}

// Each mark has a box, a colour, a title, and perhaps dashes. The first ones lie on top, and get their captions first.
function markedImage(image, marks) {
    const {width, height} = image, font = Math.max(width, height) / 44,
                  captions = placeCaptions(marks, width, height, font);
    const boxes = marks.map(
        ({box: [x, y, across, down], colour, title, dashes = ""}) =>
            svg("rect", {
                x: (x - across / 2) * width,
                y: (y - down / 2) * height,
                width: across * width,
                height: down * height,
                stroke: colour,
                "stroke-dasharray": dashes,
                "pointer-events": "all"
            },
                svg("title", {}, title)));
    const texts = captions.map(
        (caption, i) => caption &&
            svg("text",
                {x: caption.left, y: caption.baseline, style: `fill: ${marks[i].colour}`, "stroke-width": font / 4},
                caption.text));
    return svg(
        "svg", {
            viewBox: `0 0 ${width} ${height}`,
            style: `font-size: ${font}px; max-width: ${600 * width / height}px`,
            role: "img"
        },
        svg("image", {href: image.jpeg, width, height, preserveAspectRatio: "none"}), boxes.reverse(), texts);
}

// Each outcome that has a label's class belongs to the nearest label of that class that has none yet.
function verdictsOfLabels(image) {
    const verdicts = new Map();
    const missedFirst = (a, b) => (b.verdict === "missed") - (a.verdict === "missed");
    for (const outcome of image.outcomes.filter(o => o.label !== null).sort(missedFirst)) {
        const distance = label => Math.hypot(...label.box.map((value, i) => value - outcome.box[i]));
        const free = image.labels.filter(label => label.class === outcome.label && !verdicts.has(label));
        verdicts.set(free.reduce((a, b) => (distance(b) < distance(a) ? b : a)), outcome.verdict);
    }
    return verdicts;
}

function detectorImage(image) {
    const mark = (verdict, box, title) =>
        ({box, title, colour: VERDICTS[verdict].colour, isCorrect: verdict === "correct"});
    const mistakesFirst = marks => marks.sort((a, b) => a.isCorrect - b.isCorrect);
    const verdicts = verdictsOfLabels(image);
    const labels = image.labels.map(label => mark(verdicts.get(label), label.box, nameOf(label.class)));
    const ignored = [...image.crowds, ...image.difficult].map(
        label => ({box: label.box, title: `${nameOf(label.class)}, ignored`, colour: IGNORED.colour, dashes: "4 4"}));
    const found = image.outcomes.filter(o => o.verdict !== "missed")
                      .map(o => mark(o.verdict, o.box, `${nameOf(o.predicted)} ${Math.round(100 * o.score)}%`));
    const counts = Object.entries(image.verdicts)
                       .filter(([, number]) => number)
                       .map(([kind, number]) => `${number} ${VERDICTS[kind].title.toLowerCase()}`);
    const sides =
        () => [markedImage(image, [...mistakesFirst(labels), ...ignored]), markedImage(image, mistakesFirst(found))];
    return html(
        "figure", {},
        html("figcaption", {title: image.path}, html("b", {}, fileName(image.path)), ` ${counts.join(", ")}`),
        image.jpeg ? html("div", {class: "sides"}, sides()) : note("It cannot be read."));
}

function classifierImage(image) {
    const [{label, predicted, score}] = image.outcomes;
    return html(
        "figure", {title: image.path}, image.jpeg ? html("img", {src: image.jpeg, alt: ""}) : null,
        html(
            "figcaption", {}, html("b", {}, nameOf(label)),
            predicted === null ? ", which cannot be read" :
                                 `, taken for ${nameOf(predicted)} (${Math.round(100 * score)}%)`,
            html("div", {class: "note"}, fileName(image.path))));
}

function worstImages() {
    if (!report.images.length) return null;
    const share = `${report.images.length} of the ${count(report.images_with_mistakes, "image")} with a mistake`;
    if (!isDetector)
        return section(
            "worst", "The worst images", `${share}, the most confident first.`,
            html("div", {class: "gallery"}, report.images.map(classifierImage)));
    return section(
        "worst", "The worst images",
        `${share}, the most mistakes first. Labels are on the left, and predictions on the right.`,
        html("div", {style: "margin-bottom: 12px"}, legend([...Object.values(VERDICTS), IGNORED])),
        report.images.map(detectorImage));
}

// -- The page --

const charts = html("div", {class: "pair"});
const showCurves = chosen => charts.replaceChildren(precisionRecall(chosen), thresholds(chosen));
showCurves(null);
fill(document.querySelector("main"), {}, [
    heading(),
    tiles(),
    advice(),
    isDetector ? html("div", {class: "pair"}, verdicts(), sizes()) : null,
    charts,
    classTable(showCurves),
    confusion(),
    worstImages(),
]);
