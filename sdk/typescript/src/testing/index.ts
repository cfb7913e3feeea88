export { type CallSetup, callHandler, type Outcome } from "./call.js";
export { startTestServer, type TestServer } from "./server.js";
