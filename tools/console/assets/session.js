// The token and the calls to the API.
const byId = (id) => document.getElementById(id);
let server = null; // when the server that is being shown started
let onConnect = null;

export const isConnected = () => !byId('console').hidden;

// After a lost connection nothing more is sent until a person asks: another program may have taken
// the port, and it would be handed the token.
function showGate(message, needsToken) {
  if (needsToken) sessionStorage.removeItem('token');
  byId('console').hidden = true;
  byId('gate').hidden = false;
  byId('gate-message').textContent = message;
  byId('token-field').hidden = !needsToken;
  byId(needsToken ? 'token' : 'connect').focus();
}

// The answer's JSON, or the bytes of a download.
export async function api(path, body) {
  if (!isConnected()) throw new Error('Not connected.');
  const asked = server;
  const response = await fetch(`/api/${path}`, {
    method: body ? 'POST' : 'GET',
    headers: { Authorization: `Bearer ${sessionStorage.getItem('token')}` },
    body: body && JSON.stringify(body),
  }).catch((error) => {
    showGate('The connection was lost. Start “portero serve” again, then connect.', false);
    throw error;
  });
  if (response.status === 401) showGate('That is not the token. Use your own, or that in the file “token” in the state folder.', true);

  // Another server may show another store, so nothing that the page knew still holds.
  const started = response.headers.get('Portero-Started');
  if (started && server && started !== server && asked === server && isConnected()) {
    server = started;
    onConnect();
    throw new Error('The server was restarted.');
  }
  server ??= started;
  if (response.headers.has('Content-Disposition')) return response.blob();
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function connect(token) {
  if (token) sessionStorage.setItem('token', token);
  if (!/^[\w.~+/=-]+$/.test(sessionStorage.getItem('token') ?? '')) {
    showGate('Paste your own token or the content of the file “token” in the state folder, or open the link that “portero serve” printed.', true);
    return;
  }
  byId('token').value = '';
  byId('gate').hidden = true;
  byId('console').hidden = false;
  server = null;
  onConnect();
}

// A fragment is never sent to a server. The token leaves the address bar at once, and gives way to
// the address that this tab was asked for before.
function takeToken() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token === undefined) sessionStorage.setItem('address', location.hash);
  else history.replaceState(null, '', sessionStorage.getItem('address') || '#/');
  return token;
}

// `begin` starts everything anew, at each sign-in and whenever the server is another.
export function startSession(begin, navigate) {
  onConnect = begin;
  byId('sign-in').addEventListener('submit', (event) => {
    event.preventDefault();
    connect(byId('token').value.trim());
  });
  addEventListener('hashchange', () => {
    const token = takeToken();
    if (token) connect(token);
    else if (isConnected()) navigate();
  });
  connect(takeToken());
}
