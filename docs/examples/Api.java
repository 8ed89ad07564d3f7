import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;

/** A small JSON API on the JDK's own server, for the recipes in ../your-service.md. */
public final class Api {
  private Api() {}

  /** Takes a port, and perhaps the rounds of further work for each request. */
  public static void main(String[] arguments) throws IOException {
    System.setProperty("sun.net.httpserver.nodelay", "true");
    int rounds = arguments.length > 1 ? Integer.parseInt(arguments[1]) : 0;
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
    HttpServer server = HttpServer.create(address, 1024);
    server.createContext("/", exchange -> answer(exchange, rounds));
    server.start();
  }

  private static void answer(HttpExchange exchange, int rounds) throws IOException {
    int hash = exchange.getRequestURI().getPath().length();
    for (int round = 0; round < rounds; round++) {
      hash = hash * 31 ^ hash >>> 7;
    }
    byte[] body = ("{\"hash\":" + hash + "}").getBytes(StandardCharsets.UTF_8);
    exchange.getResponseHeaders().set("Content-Type", "application/json");
    exchange.sendResponseHeaders(200, body.length);
    try (var out = exchange.getResponseBody()) {
      out.write(body);
    }
  }
}
