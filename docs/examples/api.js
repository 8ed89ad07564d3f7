// A small JSON API, for the recipes in ../your-service.md.
//
//     node api.js PORT [MICROSECONDS OF FURTHER WORK FOR EACH REQUEST]

const http = require("node:http");

const [port, workUs = 0] = process.argv.slice(2).map(Number);

/**
 * Stands for work that a change has added.
 * @returns {void}
 */
function checkPermissions() {
  const until = performance.now() + workUs / 1000;
  while (performance.now() < until);
}

/**
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 * @returns {void}
 */
function answer(request, response) {
  checkPermissions();
  response.statusCode = request.method === "POST" ? 201 : 200;
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ path: request.url, time: Date.now() }));
}

http.createServer(answer).listen(port, "127.0.0.1");
