// Lining predictions up with the file that they came from, whose empty rows the server skips.

// A quote opens a field only at its start. Within such a field, a line break ends no row.
const ROW = /(?:(?<![^,;\t|\r\n])"[^"]*(?:""[^"]*)*"|[^\r\n"]+|")*(?:\r\n|\r|\n|$)/g;
const FILLED = /[^\s,;|"]/;

/** The spreadsheet's number for each of the `count` rows of data, which are the last filled ones. */
export function rowNumbers(text, count) {
  const filled = text.match(ROW).flatMap((row, at) => (FILLED.test(row) ? [at + 1] : []));
  // A stray quote can join rows here that the server reads apart.
  if (filled.length <= count) return Array.from({ length: count }, (_, at) => at + 2);
  return filled.slice(filled.length - count);
}

/** The file again, with each row's number and answer. Its empty rows stay where they were. */
export function scoredLines({ targets }, { reply, names, cells, numbers }) {
  const { predictions, classes = [], probabilities, intervals } = reply;
  const answers = [
    ...(targets.length > 1 ? targets.map((each) => `prediction_${each}`) : ["prediction"]),
    ...classes.map((each) => `probability_${each}`),
    ...(intervals ? ["low", "high"] : []),
  ];
  const unused = (name) => (names.includes(name) ? unused(`${name}_new`) : name);
  const lines = [[unused("row"), ...names, ...answers.map(unused)]];
  numbers.forEach((number, at) => {
    for (let gap = (numbers[at - 1] ?? number) + 1; gap < number; gap++)
      lines.push(lines[0].map(() => ""));
    lines.push(
      [number, cells[at], predictions[at], probabilities?.[at] ?? [], intervals?.[at] ?? []].flat(),
    );
  });
  return lines;
}
