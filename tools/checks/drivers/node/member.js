// A consumer group member on KafkaJS. members.py has the protocol.

import { once } from "node:events";
import kafkajs from "kafkajs";

const [bootstrap, topic, groupId, clientId, sessionMs] = process.argv.slice(2);

const kafka = new kafkajs.Kafka({
  brokers: [bootstrap],
  clientId,
  // The default of one second is too short for a busy machine.
  connectionTimeout: 10_000,
  // The default doubles up to 30 s, which only makes the check wait.
  retry: { maxRetryTime: 1000 },
  logLevel: kafkajs.logLevel.WARN,
  // By default some levels go to standard output.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
const consumer = kafka.consumer({
  groupId,
  sessionTimeout: Number(sessionMs),
  heartbeatInterval: 500,
  // It sends no heartbeat while a fetch waits.
  maxWaitTimeInMs: 500,
  retry: { retries: 5, maxRetryTime: 1000 },
});
consumer.on(consumer.events.CRASH, ({ payload }) => {
  if (!payload.restart) process.exit(1);
});

const inputEnded = once(process.stdin.resume(), "end");
await consumer.connect();
await consumer.subscribe({ topics: [topic], fromBeginning: true });
const running = consumer.run({
  eachMessage: async ({ partition, message }) => {
    console.log(`record ${partition} ${message.offset} ${message.value}`);
  },
});
await Promise.all([running, inputEnded]);
await consumer.disconnect();
