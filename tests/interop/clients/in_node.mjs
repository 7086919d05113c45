// Runs exports in transformers.js, with no options. Usage: node in_node.mjs JOBS.json RESULTS.json
import { readFileSync, writeFileSync } from "node:fs";
import * as transformers from "@huggingface/transformers";

transformers.env.allowRemoteModels = false;
const classes = { embed: "", tag: "ForTokenClassification", qa: "ForQuestionAnswering" };

async function run({ folder, task, texts, seconds }) {
  if (task === "classify" || task === "multilabel") {
    const classify = await transformers.pipeline("text-classification", folder);
    const labels = Object.values(classify.model.config.id2label);
    const rows = await classify(texts, { top_k: null });
    return rows.map((row) => labels.map((label) => row.find((x) => x.label === label).score));
  }
  const tokenizer = await transformers.AutoTokenizer.from_pretrained(folder);
  const model = await transformers[`AutoModel${classes[task] ?? "ForSequenceClassification"}`].from_pretrained(folder);
  const outputs = await model(tokenizer(texts, { text_pair: seconds, padding: true, truncation: true }));
  if (task === "embed") return outputs.sentence_embedding.tolist();
  if (task === "qa") return [outputs.start_logits.tolist(), outputs.end_logits.tolist()];
  if (task === "tag") return [outputs.logits.tolist()];
  return (task === "rerank" ? outputs.logits.sigmoid() : outputs.logits).tolist();
}

const [jobs, out] = process.argv.slice(2);
const results = [];
for (const job of JSON.parse(readFileSync(jobs))) results.push(await run(job));
writeFileSync(out, JSON.stringify(results));
