// The Node package on both sides: starts an agent that answers a ticket by mail, and decides on
// that mail. In a folder with tickets/1.txt, after `npm install` of Portero's checkout:
//
//     npx tsc --strict --module node16 embed.mts && node embed.mjs
import { run } from 'portero';

const agent = `
  const { readFile, sendMail, Refused } = require('portero');

  readFile('tickets/1.txt', 'utf8')
    .then((ticket) => sendMail(ticket.split('\\n')[0], 'Your ticket', 'We are looking into it.'))
    .then(() => console.log('sent'))
    .catch((error) => console.log(error instanceof Refused ? error.message : error));
`;

const done = await run(['node', '-e', agent], {
  grant: { agent: 'support', tools: [{ name: 'fs.read', scope: ['tickets/'] }, { name: 'mail.send' }] },
  encoding: 'utf8',
  onApproval: ({ arg }) => arg === 'ana@example.com'
    ? { approve: true, approver: 'the support desk' }
    : { approve: false, approver: 'the support desk', reason: 'write only to customers' },
  onEvent(event) {
    if (event.event === 'refusal') console.log('refused:', event.tool, event.outcome);
  },
});
console.log(done.stdout.trim());
console.log((await done.records(['--tool', 'mail.send'])).map((record) => record.outcome));
