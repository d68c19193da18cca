// Holds the Node package's source to the types that index.d.ts declares for it.
import calls = require('../../capsule/client/node/calls');
import files = require('../../capsule/client/node/files');
import host = require('../../capsule/client/node/host');
import declared = require('../../capsule/client/node/index');
import pipe = require('../../capsule/client/node/pipe');
import run = require('../../capsule/client/node/run');
import web = require('../../capsule/client/node/web');

export const source: typeof declared = { ...calls, ...files, ...host, ...pipe, ...run, ...web };
