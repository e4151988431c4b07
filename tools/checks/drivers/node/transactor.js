// Transactions on KafkaJS, a step at a time. transactors.py has the protocol.

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import kafkajs from "kafkajs";

const QUIET_MS = 200;

const kafka = new kafkajs.Kafka({
  brokers: [process.argv[2]],
  // The default of one second is too short for a busy machine.
  connectionTimeout: 10_000,
  retry: { initialRetryTime: 50, maxRetryTime: 1000, retries: 20 },
  logLevel: kafkajs.logLevel.WARN,
  // By default some levels go to standard output.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
/** @type {Record<string, kafkajs.Producer>} */
const producers = {};
/** @type {Record<string, kafkajs.Transaction>} */
const transactions = {};

/** @type {Record<string, (...words: string[]) => Promise<unknown>>} */
const steps = {
  async init(name, transactionalId, timeoutMs) {
    producers[name] = kafka.producer({
      transactionalId,
      transactionTimeout: Number(timeoutMs),
      idempotent: true,
      maxInFlightRequests: 1,
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
    });
    await producers[name].connect();
    // It asks for its producer id only when it begins a transaction.
    await (await producers[name].transaction()).abort();
  },
  async begin(name) {
    transactions[name] = await producers[name].transaction();
  },
  send: (name, topic, partition, value) =>
    transactions[name].send({
      topic,
      messages: [{ partition: Number(partition), value }],
    }),
  offset: (name, topic, partition, offset, consumerGroupId) =>
    transactions[name].sendOffsets({
      consumerGroupId,
      topics: [{ topic, partitions: [{ partition: Number(partition), offset }] }],
    }),
  commit: (name) => transactions[name].commit(),
  abort: (name) => transactions[name].abort(),
};

/** @param {string[]} words */
async function read([isolation, topic, wanted, last]) {
  // It can consume only as a member of a group.
  const consumer = kafka.consumer({
    groupId: randomUUID(),
    readUncommitted: isolation === "read_uncommitted",
    maxWaitTimeInMs: 50,
  });
  /** @type {string[]} */
  const values = [];
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => {
      if (!payload.restart) reject(payload.error);
    });
    consumer.run({
      autoCommit: false,
      eachMessage: async ({ partition, message }) => {
        if (partition === Number(wanted)) values.push(String(message.value));
        if (values.includes(last)) resolve(undefined);
      },
    });
  });
  await setTimeout(QUIET_MS);
  await consumer.disconnect();
  return values;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [verb, ...words] = line.split(" ");
  try {
    if (verb === "read") {
      console.log("ok", ...(await read(words)));
    } else {
      await steps[verb](...words);
      console.log("ok");
    }
  } catch (error) {
    console.log("error", Object(error).type, String(error));
  }
}
process.exit();
