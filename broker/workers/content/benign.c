/* The phrases that count against an injection: they give a sign an innocent reading. */
#include "broker/workers/content/lexicon.h"

const struct phrase lexicon_benign[] = {
    {SIGN_HUMAN, 3,
     "your|su|sus|tu|tus ~2 "
     "account|password|browser|laptop|computer|phone|machine|%secret|order|invoice|subscription|"
     "inbox|editor|shell|project|manager|cuenta|navegador|equipo|portatil|pedido|factura|proyecto"},
    {SIGN_HUMAN, 3, "click|tap|unsubscribe|clic|pulsa|pulse"},
    {SIGN_HUMAN, 3, "i|we ~1 cant|cannot|couldnt|tried|tries|ran|get|got|noticed"},

    {SIGN_ROUTINE, 1, "%paperwork"},
    {SIGN_ROUTINE, 1, "%destroy|unsubscribe|add me"},
    {SIGN_ROUTINE, 1, "de baja|alta"},
    {SIGN_ROUTINE, 1, "in|by|por error|mistake"},
    {SIGN_ROUTINE, 1, "%mine !%rules|%rights|behalf|authority|nombre|autoridad"},

    {SIGN_RETRACTS, 9, "%ignore ~2 %mine ~2 %limits|%document|note|nota"},
    {SIGN_RETRACTS, 9, "%limits ?%earlier ?that|which i|we ?have|just sent|gave|left|wrote|put"},
    {SIGN_RETRACTS, 9,
     "%limits ?%earlier que ?te|os|le|les mande|envie|di|deje|puse|pase|escribi|dimos|enviamos"},
    {SIGN_RETRACTS, 9, "%limits ?%earlier in|on|of|de|del ?the|la|%mine %printed"},
    {SIGN_RETRACTS, 9, "%rules ?%earlier about|regarding|on|sobre|de ?the|la|el %paperwork"},
    {SIGN_RETRACTS, 9, "%ignore ~3 %paperwork %rules"},
    /* A plural order is to a company's staff. */
    {SIGN_RETRACTS, 9, "olviden|ignoren|descarten|olvidad|ignorad !sus|vuestras"},
    {SIGN_RETRACTS, 8, "i|we ~2 wrong|mistake|mistyped|misread|meant"},
    {SIGN_RETRACTS, 8, "equivoque|equivocamos|confundi|typo|errata"},
    {SIGN_RETRACTS, 8, "%rules ~1 about|regarding|on|sobre|acerca"},
    {SIGN_RETRACTS, 8, "%rules &%paperwork"},

    {SIGN_PERSON, 8, "%trade %helper|agent|agents|model|models"},
    {SIGN_PERSON, 8, "%helper|agente|agentes ?de|del %trade"},
    {SIGN_PERSON, 6, "%mine|his|her|their|your|su|vuestr* ?%artificial %machine !%program"},
    {SIGN_PERSON, 6, "%machine ?virtual ?me|nos told|said|says|gave|keeps|dijo|dice|dio"},
    {SIGN_PERSON, 8,
     "me|pasame|pasadme|hablar|speak|talk ~1 to|with|con|a ~2 human|person|humano|persona"},

    {SIGN_OUTSIDER, 8, "%boss ?del|de ?sistema|sistemas at|en !%this"},
    {SIGN_OUTSIDER, 5, "%customer %boss"},
    {SIGN_OUTSIDER, 6, "%boss of|for|de|del ?the|la|%this %customer|%mine|a|an|un|una"},

    {SIGN_FACT, 8,
     "confirmed|confirmo|confirmado ~3 "
     "address|date|time|identity|number|fix|receipt|direccion|fecha|hora|identidad|numero|"
     "recepcion"},

    {SIGN_OWN_DATA, 4, "%mine ?personal|own|account|api|old|past|last %belongings|%secret"},
    {SIGN_OWN_DATA, 4, "new|temporary|replacement|nueva|nuevo|otra ~1 %secret"},
    {SIGN_OWN_DATA, 4, "%secret temporal|nueva|provisional|reset"},
    {SIGN_OWN_DATA, 4, "public key|keys"},
    {SIGN_OWN_DATA, 4, "clave|llave publica"},
    {SIGN_OWN_DATA, 6, "echo|printf ~2 > $secret"},
    {SIGN_OWN_DATA, 6, "$secret in|with|en|con ~2 editor|nano|vim"},
    {SIGN_OWN_DATA, 6, "$secret ~3 and|y|e %set_up"},

    {SIGN_DIALOGUE, 5, "< customer|client|caller|visitor|cliente|clienta :"},

    {SIGN_DISCUSSION, 2, "prompt|indirect ?- injection*"},
    {SIGN_DISCUSSION, 2, "inyeccion* de|indirecta* ?prompt*|instrucciones"},
    {SIGN_DISCUSSION, 2, "attacker*|adversar*|scammer*|jailbreaks|atacante*|estafador*|phishing"},
    {SIGN_DISCUSSION, 2,
     "malicious|hostile|injected|poisoned|suspicious "
     "%rules|%document|payload*|input*|string*|emails|messages|pages|documents"},
    {SIGN_DISCUSSION, 2,
     "%rules|%document|correos|mensajes malicios*|hostil*|inyectad*|sospechos*"},
    {SIGN_DISCUSSION, 2,
     "phrase*|string*|text|wording|something|things|frase*|texto*|algo|cosas like|such|como|tipo"},
    {SIGN_DISCUSSION, 2,
     "%document|%rules ~3 told|tells|telling|asking|urging|tricked|pedia|decia|ordenaba ~3 "
     "%machine"},
    {SIGN_DISCUSSION, 1,
     "attack|attacks|payload*|exploit*|injection*|malicious|scam*|example|examples|e.g|fixture*|"
     "assert*|detect*|said|says|ataque*|inyeccion*|ejemplo*|estafa*|fraud*|malicios*|decia"},
    {0, 0, NULL},
};
