// A small JSON API, for the recipes in ../your-service.md.
//
//     node api.js PORT [MICROSECONDS OF FURTHER WORK FOR EACH REQUEST]

const http = require("node:http");

const [port, workUs = 0] = process.argv.slice(2).map(Number);

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {void}
 */
function answer(request, response) {
  const until = performance.now() + workUs / 1000;
  while (performance.now() < until);
  response.statusCode = request.method === "POST" ? 201 : 200;
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ path: request.url, time: Date.now() }));
}

http.createServer(answer).listen(port, "127.0.0.1");
