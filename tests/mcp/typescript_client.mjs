// Lists and calls tools with the official TypeScript client, and prints what it got. SDK_FOLDER URL TOKEN CALLS
const [sdk, url, token, calls] = process.argv.slice(2);
const { Client } = await import(`${sdk}/dist/esm/client/index.js`);
const { StreamableHTTPClientTransport } = await import(`${sdk}/dist/esm/client/streamableHttp.js`);

const client = new Client({ name: "test", version: "1" });
const errors = [];
client.onerror = (error) => errors.push(String(error));
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
const progress = [];
for (const [name, args] of JSON.parse(calls)) {
  const onprogress = (step) => progress.push(step.progress);
  results.push(await client.callTool({ name, arguments: args }, undefined, { onprogress }));
}
console.log(JSON.stringify({ tools, results, progress, errors }));
await client.close();
