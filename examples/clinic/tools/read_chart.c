/* Prints a patient's record. */
#include "clinic.h"

int main(void) {
  anchorite_text key = patient();
  finish(anchorite_store_get(ANCHORITE_TEXT("records"), key.data, key.length));
}
