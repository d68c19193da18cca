#include "proto/outcome_spellings.h"

#include "proto/base.h"

static const char *const in_acta[] = {
    [OUTCOME_NONE] = "desconocido",
    [OUTCOME_ALLOWED] = "permitido",
    [OUTCOME_OUT_OF_SCOPE] = "fuera de alcance",
    [OUTCOME_NOT_GRANTED] = "no concedido",
    [OUTCOME_FORBIDDEN] = "prohibido",
    [OUTCOME_PENDING] = "requiere aprobación humana",
    [OUTCOME_APPROVED] = "aprobado",
    [OUTCOME_REJECTED] = "rechazado",
    [OUTCOME_EXPIRED] = "caducado",
    [OUTCOME_OVER_LIMIT] = "límite superado",
    [OUTCOME_REVOKED] = "revocado",
    [OUTCOME_INVALID] = "no válido",
};

const char *outcome_in_acta(Outcome outcome)
{
    return in_acta[(size_t)outcome < COUNT(in_acta) ? outcome : OUTCOME_NONE];
}

Outcome outcome_from_name(const char *name)
{
    for (size_t i = 1; i < COUNT(in_acta); i++)
        if (equal(name, outcome_name((Outcome)i)) || equal(name, in_acta[i]))
            return (Outcome)i;
    return OUTCOME_NONE;
}
