// Answers every request with a line of JSON.
const http = require("http");

http
  .createServer((request, response) => response.end(JSON.stringify({ path: request.url })))
  .listen(18080, "127.0.0.1");
