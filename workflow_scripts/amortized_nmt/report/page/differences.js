// Marks the words in which one sentence differs from another.

// Scripts without spaces go character by character. A token keeps the space after it.
const SPACELESS = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}\\p{sc=Khmer}\\p{sc=Lao}\\p{sc=Myanmar}";
const TOKEN = new RegExp(`(?:(?:(?![${SPACELESS}])[\\p{L}\\p{N}\\p{M}])+|[^](?:\\p{M}|\\u200d[^])*)\\s*`, "gu");
const LARGEST_TABLE = 1e6; // past this, all between the common start and end is marked

/** The pairs of positions in a longest common subsequence. */
function matches(a, b) {
  const shorter = Math.min(a.length, b.length);
  let start = 0;
  let end = 0;
  while (start < shorter && a[start] === b[start]) start++;
  while (end < shorter - start && a.at(-1 - end) === b.at(-1 - end)) end++;
  const pairs = Array.from({ length: start }, (_, index) => [index, index]);
  const rows = a.length - start - end;
  const columns = b.length - start - end;
  if (rows * columns <= LARGEST_TABLE) {
    const longest = Array.from({ length: rows + 1 }, () => new Uint16Array(columns + 1));
    const same = (i, j) => a[start + i] === b[start + j];
    for (let i = rows - 1; i >= 0; i--) {
      for (let j = columns - 1; j >= 0; j--) {
        longest[i][j] = same(i, j) ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
      }
    }
    for (let i = 0, j = 0; i < rows && j < columns; ) {
      if (same(i, j)) pairs.push([start + i++, start + j++]);
      else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
      else j++;
    }
  }
  for (let left = end; left > 0; left--) pairs.push([a.length - left, b.length - left]);
  return pairs;
}

/** `text` as nodes, with <ins> around what `other` lacks and an empty <del> where only `other` has words. */
function marked(text, other) {
  const [own, theirs] = [text, other].map((each) => each.match(TOKEN) ?? []);
  const pairs = matches(...[own, theirs].map((tokens) => tokens.map((token) => token.trimEnd())));
  const nodes = document.createDocumentFragment();
  let [ownFrom, theirsFrom] = [0, 0];
  for (const [ownTo, theirsTo] of [...pairs, [own.length, theirs.length]]) {
    const added = own.slice(ownFrom, ownTo).join("");
    const missing = theirs.slice(theirsFrom, theirsTo).join("").trim();
    if (added || missing) {
      const mark = document.createElement(added ? "ins" : "del");
      mark.textContent = added.trimEnd();
      if (missing) mark.title = `${added ? "in place of" : "missing"}: ${missing}`;
      nodes.append(mark, added.slice(added.trimEnd().length));
    }
    nodes.append(own[ownTo] ?? "");
    [ownFrom, theirsFrom] = [ownTo + 1, theirsTo + 1];
  }
  nodes.normalize();
  return nodes;
}
