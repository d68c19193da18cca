/* `portero-patch ignored FOLDER`: says which paths git ignores in the repository around FOLDER. */
#pragma once

/* Each packet on `socket` is an absolute path. The answer is a uint32_t: the length of the shortest
 * part of it that is ignored as a whole, or 0. Returns when there is no question or no repository.
 */
void ignore_rules_serve(int socket, const char *folder);
