/* Asks the laboratory for a patient's results. The gateway adds the key. */
#include "clinic.h"

int main(void) {
  char request[64];
  snprintf(request, sizeof request, "{\"method\": \"GET\", \"path\": \"/results/%s\"}", patient().data);
  finish(anchorite_net_fetch(ANCHORITE_TEXT("lab"), ANCHORITE_TEXT(request)));
}
