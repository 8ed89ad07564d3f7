// A small gRPC service, for the recipe in ../your-service.md.
//
//     npm install @grpc/grpc-js @grpc/proto-loader
//     node carts.js PORT [ITEMS IN EACH CART]

const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [port, items = 1] = process.argv.slice(2).map(Number);

/**
 * @param {grpc.ServerUnaryCall<{id: number, user: string}, object>} call
 * @param {grpc.sendUnaryData<object>} answer
 * @returns {void}
 */
function get({ request }, answer) {
  if (request.user === "") {
    answer({ code: grpc.status.UNAUTHENTICATED, details: "name a user" });
  } else {
    answer(null, { id: request.id, items: Array(items).fill(`a gift for ${request.user}, cart ${request.id}`) });
  }
}

const definitions = loader.loadSync(`${__dirname}/carts.proto`, { defaults: true });
const server = new grpc.Server();
server.addService(/** @type {grpc.ServiceDefinition} */ (definitions["shop.Carts"]), { Get: get });
server.bindAsync(`127.0.0.1:${port}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error;
});
